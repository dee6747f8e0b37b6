"""The settings of a training run, and their TOML form. docs/training.md describes each."""

from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Architecture, Positive, Share

Count = Annotated[int, Meta(gt=0)]


class CropConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    size_px: Annotated[int, Meta(ge=64, le=2048, multiple_of=32)] = 640
    batch: Count = 32
    scale: tuple[Positive, Positive] = (0.5, 1.7)
    uniform_share: Share = 0.35
    exact_share: Share = 0.2
    rotate: bool = True
    recolour: bool = True
    memory_gb: Positive = 2.0


class OptimiserConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    kind: Literal["adamw", "sgd"] = "adamw"
    rate: Positive = 1.8e-3
    backbone_factor: Annotated[float, Meta(ge=0)] = 0.4
    weight_decay: Share = 0.05
    warmup_steps: Count = 200
    tenth_at: tuple[Share, ...] = ()
    clip_norm: Positive = 10.0
    ema_steps: Count = 1000


class LossConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sensitivity: Literal["gaussian", "quadratic", "linear", "none"] = "gaussian"
    gamma: Annotated[float, Meta(ge=0)] = 5.0
    auxiliary: tuple[Literal["classification", "regression"], ...] = ()


class Config(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A run ends at the first of `steps`, `epochs` and `minutes` that is set and reached."""

    parent: str | None = None
    teacher: str | None = None
    architecture: Architecture = Architecture()
    imagenet: bool = True
    xi: Share = 0.1
    round_classes: tuple[str, ...] = ("storage-tank", "roundabout")
    steps: Count | None = None
    epochs: Positive | None = None
    minutes: Positive | None = None
    seed: Annotated[int, Meta(ge=0)] = 0
    mixed_precision: bool = True
    compile: bool = False
    crops: CropConfig = CropConfig()
    optimiser: OptimiserConfig = OptimiserConfig()
    loss: LossConfig = LossConfig()


def read_config(name_or_file: str) -> Config:
    """Read a supplied config by its name, or a file."""
    supplied = {path.stem: path for path in Path(str(resources.files("aqe_training") / "configs")).glob("*.toml")}
    path = supplied.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        raise AqeError(
            f"There is no config {name_or_file!r}. Give a TOML file or one of: {', '.join(sorted(supplied))}."
        )
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Config)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise AqeError(f"{path} is not a valid training config: {error}.") from error
