"""The one angle module: the box code that an architecture asks for, and what a host may wrap round it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.models.card import Architecture
from aqe_engine.network.calibrated import CalibratedCode
from aqe_engine.network.detector import BoxCode
from aqe_engine.network.published import AqeCode, CslCode, RegressionCode


def box_code(architecture: Architecture) -> BoxCode:
    match architecture.angle:
        case "calibrated":
            return CalibratedCode()
        case "aqe":
            return AqeCode(architecture.resolution_deg)
        case "csl":
            return CslCode(architecture.resolution_deg)
        case "regression":
            return RegressionCode()


@dataclass
class Widened:
    """A code followed by `spare` numbers that only training reads: the outputs of auxiliary branches."""

    inner: BoxCode
    spare: int

    def __post_init__(self) -> None:
        self.width = self.inner.width + self.spare

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.decode(codes[..., : self.inner.width], references)

    def stretch(self, aspect: Tensor) -> Tensor:
        return F.pad(self.inner.stretch(aspect), (0, self.spare))


@dataclass
class Turned:
    """A code in the frame of a proposal. Its references have a fourth number, the proposal's angle."""

    inner: BoxCode

    def __post_init__(self) -> None:
        self.width = self.inner.width

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        boxes, sigma = self.inner.decode(codes, references[..., :3])
        return turned(boxes, references[..., :2], references[..., 3]), sigma

    def stretch(self, aspect: Tensor) -> Tensor:
        return self.inner.stretch(aspect)


def turned(boxes: Tensor, pivots: Tensor, angle_rad: Tensor) -> Tensor:
    """Return each box turned about its pivot."""
    (dx, dy), cos, sin = (boxes[..., :2] - pivots).unbind(-1), angle_rad.cos(), angle_rad.sin()
    centres = pivots + torch.stack([dx * cos - dy * sin, dx * sin + dy * cos], -1)
    return torch.cat([centres, boxes[..., 2:4], boxes[..., 4:] + angle_rad[..., None]], -1)
