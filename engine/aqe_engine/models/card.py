"""A model's card: everything about it but the weights. docs/formats.md describes each key."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from aqe_contract.classes import class_key
from aqe_contract.confidence import DEFAULT_SCALING
from aqe_engine.errors import AqeError

FORMAT_VERSION = 1

Positive = Annotated[float, msgspec.Meta(gt=0)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Width = Annotated[int, msgspec.Meta(gt=0, le=2048)]
InputSide = Annotated[int, msgspec.Meta(ge=256, le=4096)]
Depth = Annotated[int, msgspec.Meta(gt=0, le=16)]


class ObjectClass(msgspec.Struct, frozen=True):
    name: str
    round: bool = False
    length_m: tuple[Positive, Positive] | None = None
    confidence: tuple[Positive, float] = DEFAULT_SCALING
    gsd_m: tuple[Positive, Positive] | None = None  # where retraining has recorded a range of its own
    wariness: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.0  # log odds lost by a box like none remembered

    def __post_init__(self) -> None:
        _check_rising(self.length_m, f"`length_m` of {self.name}")
        _check_rising(self.gsd_m, f"`gsd_m` of {self.name}")


class Architecture(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What to build before loading weights. The defaults are the `fast` network."""

    host: Literal["dense", "retinanet", "faster-rcnn", "roi-transformer", "redet"] = "dense"
    angle: Literal["calibrated", "aqe", "regression", "csl"] = "calibrated"
    resolution_deg: Literal[1, 2, 3, 4, 5, 6, 9, 10, 12, 15] = 1  # the paper's R, for `aqe` and `csl`
    # Only a bare timm name: with a prefix such as `hf-hub:`, opening a model would reach the network.
    backbone: Annotated[str, msgspec.Meta(pattern=r"^[\w.]+$")] = "mobilenetv4_conv_small.e2400_r224_in1k"
    widths: tuple[Width, Width, Width] = (48, 96, 128)
    units: tuple[Depth, Depth, Depth] = (2, 1, 1)
    class_kernel: Literal[1, 3] = 1
    pyramid_width: Width = 256  # the other hosts have this in place of `widths`, `units` and `class_kernel`
    # Retraining's branches: the original classes that one answers for, and how many classes each other one appends.
    corrected: tuple[Annotated[int, msgspec.Meta(ge=0)], ...] = ()
    added: Annotated[tuple[Width, ...], msgspec.Meta(max_length=64)] = ()

    @property
    def has_sigma(self) -> bool:
        return self.angle in ("calibrated", "aqe")

    @property
    def has_onnx(self) -> bool:
        """A traced graph of a two-stage host would be right only for the size and the number of tiles traced."""
        return self.host in ("dense", "retinanet")


class Look(msgspec.Struct, frozen=True):
    """The classes that a model's second look scores, in the order of its outputs, and those whose front it finds."""

    classes: tuple[str, ...]
    fronts: tuple[str, ...] = ()
    is_borrowed: bool = False
    """Whether it was trained for another detector, whose scores and boxes alone it would improve."""
    power: Annotated[float, msgspec.Meta(ge=0.25, le=4)] = 1.0
    """To which the joint score is raised, so that the default minimum score is the best cut."""


class Parent(msgspec.Struct, frozen=True):
    name: str
    hash: str


class Imported(msgspec.Struct, frozen=True):
    """Marks a model whose `float32.onnx` is another program's export. Its card's `architecture` means nothing."""

    kind: Literal["ultralytics-obb"]
    input_px: tuple[InputSide, InputSide] | None = None  # height and width, if the graph takes no other


class Card(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    description: str = ""
    classes: Annotated[tuple[ObjectClass, ...], msgspec.Meta(min_length=1)]
    architecture: Architecture = Architecture()
    second_look: Look | None = None
    remembered: tuple[str, ...] = ()  # the classes that have examples in its memory
    gsd_m: tuple[Positive, Positive] | None = None
    xi: Share = 0.1
    near_square_ratio: float = 1.2
    sure_front: Share = 0.9
    sigma_scale: Positive = 1.0
    error_curve: tuple[tuple[float, float], ...] = ()
    training: str = ""
    terms: str = ""
    scores: dict[str, float] = {}
    scored_on: str = ""
    parent: Parent | None = None
    imported: Imported | None = None
    sha256: dict[str, str] = {}

    def __post_init__(self) -> None:
        _check_rising(self.gsd_m, "`gsd_m`")

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    def labels_of(self, names: tuple[str, ...]) -> list[int]:
        """Return the index of each named class."""
        labels = {class_key(name): label for label, name in enumerate(self.names)}
        if unknown := [name for name in names if class_key(name) not in labels]:
            raise AqeError(f"The model {self.name} has no class {unknown[0]!r}. It knows: {', '.join(self.names)}.")
        return [labels[class_key(name)] for name in names]

    def labels_asked(self, names: tuple[str, ...] | None) -> list[int]:
        """Return the indices of the named classes in the card's order; without names, of all."""
        return sorted(set(self.labels_of(names))) if names else list(range(len(self.classes)))

    def range_of(self, label: int) -> tuple[float, float] | None:
        """Return the finest and the coarsest ground pixel at which a class was learnt."""
        return self.classes[label].gsd_m or self.gsd_m

    def is_unscaled(self, label: int) -> bool:
        """Tell whether retraining learnt a class from pictures as they were, whatever their scale."""
        return label >= len(self.classes) - sum(self.architecture.added) and not self.classes[label].gsd_m


class _Versioned(msgspec.Struct):
    format_version: int


def _check_rising(limits: tuple[float, float] | None, name: str) -> None:
    if limits and limits[0] > limits[1]:
        raise ValueError(f"{name} must give the smaller number first")


def read_card(path: Path) -> Card:
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise AqeError(f"{path} is of format version {version}, from a newer AQE Detector. Upgrade to use it.")
        card = msgspec.json.decode(text, type=Card)
    except UnicodeDecodeError as error:
        raise AqeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise AqeError(f"{path} is not a valid model card: {error}.") from error
    ((key, count),) = Counter(map(class_key, card.names)).most_common(1)
    if count > 1:
        raise AqeError(f"{path} names {count} classes {key!r}. Give each class a name of its own.")
    return card


def write_card(card: Card, path: Path) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(card), indent=2) + b"\n")
