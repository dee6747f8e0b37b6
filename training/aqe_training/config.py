"""The settings of a training run, and their TOML form. docs/training.md describes each."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Architecture, Share

_MAX_BYTES = 2**16
# TOML has `inf`, and integers of any length. No run could be planned with those.
Count = Annotated[int, Meta(gt=0, le=10**12)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
Factor = Annotated[float, Meta(ge=0, le=1e30)]
Magnification = Annotated[float, Meta(ge=0.01, le=100)]


class CropConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    size_px: Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] = 640
    batch: Annotated[int, Meta(gt=0, le=2**16)] = 32
    scale: tuple[Magnification, Magnification] = (0.5, 1.7)
    uniform_share: Share = 0.35
    exact_share: Share = 0.2
    rotate: bool = True
    recolour: bool = True
    degrade: bool = True
    memory_gb: Positive = 2.0

    def __post_init__(self) -> None:
        least, most = self.scale
        if least > most:
            raise ValueError("`scale` must give the smaller magnification first")


class OptimiserConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Literal["adamw", "sgd"] = "adamw"
    rate: Positive = 1.8e-3
    backbone_factor: Factor = 0.4
    weight_decay: Share = 0.05
    warmup_steps: Count = 200
    tenth_at: tuple[Share, ...] = ()
    clip_norm: Positive = 10.0
    ema_steps: Count = 1000


class LossConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sensitivity: Literal["gaussian", "quadratic", "linear", "none"] = "gaussian"
    gamma: Factor = 5.0
    auxiliary: tuple[Literal["classification", "regression"], ...] = ()


class FitConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What the loop needs for any network. A run ends at the first of `steps`, `epochs` and `minutes` to be reached."""

    steps: Count | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    mixed_precision: bool = True
    compile: bool = False
    optimiser: OptimiserConfig = OptimiserConfig()


class Config(FitConfig, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings for training a detector."""

    parent: str | None = None
    fresh_heads: bool = False
    keep_detector: bool = False
    classes: tuple[str, ...] = ()
    architecture: Architecture = Architecture()
    imagenet: bool = True
    xi: Share = 0.1
    round_classes: tuple[str, ...] = ("storage-tank", "roundabout")
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    second_look_share: Share = 0.2
    own_pixels: bool = False
    crops: CropConfig = CropConfig()
    loss: LossConfig = LossConfig()

    def __post_init__(self) -> None:
        if (self.fresh_heads or self.keep_detector) and not self.parent:
            raise ValueError("`fresh_heads` and `keep_detector` need a `parent`")


def read_config(name_or_file: str) -> Config:
    """Read a supplied config by its name, or a file."""
    supplied = {path.stem: path for path in Path(str(resources.files("aqe_training") / "configs")).glob("*.toml")}
    path = supplied.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        raise AqeError(
            f"There is no config {name_or_file!r}. Give a TOML file or one of: {', '.join(sorted(supplied))}."
        )
    if path.stat().st_size > _MAX_BYTES:
        raise AqeError(f"{path} is over {_MAX_BYTES // 1024} KB, which is too large to be a training config.")
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Config)
    except UnicodeDecodeError as error:
        raise AqeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise AqeError(f"{path} is not a valid training config: it is nested too deeply.") from error
    except (msgspec.DecodeError, ValueError) as error:
        raise AqeError(f"{path} is not a valid training config: {error}.") from error
