"""The paper's box codes: the AQE head as published, and the two baselines that it is compared with.

Each spells a box as an `offset` and the logs of its long and short `sides`, in units of the reference's scale, and then
the `angle` of the long side, from -pi/2 to pi/2. They differ only in how they spell that angle.
"""

import math
from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA
from aqe_engine.network.codes import MAX_LOG_SIDE, SCALE, Code

FRAME = SCALE + 1


def within_half_turn(angle_rad: Tensor) -> Tensor:
    """Return the same direction of a line in [-pi/2, pi/2)."""
    return (angle_rad + math.pi / 2) % math.pi - math.pi / 2


def long_edge(boxes: Tensor) -> Tensor:
    """Return the spelling of each box in which w is the long side and theta lies in [-pi/2, pi/2)."""
    x, y, w, h, theta = boxes.unbind(-1)
    theta = within_half_turn(torch.where(w < h, theta + math.pi / 2, theta))
    return torch.stack([x, y, torch.maximum(w, h), torch.minimum(w, h), theta], -1)


class LongEdgeCode(Code):
    def __init__(self, **angle_parts: int) -> None:
        super().__init__(offset=2, sides=2, **angle_parts)

    @abstractmethod
    def decode_angle(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the angle and its sigma."""

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        scale = references[..., SCALE, None]
        centres = references[..., CENTRE] + scale * self.take(codes, "offset")
        sides = scale * self.take(codes, "sides").clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        theta, sigma = self.decode_angle(codes)
        return torch.cat([centres, sides, theta[..., None]], -1), sigma

    def stretch(self, aspect: Tensor) -> Tensor:
        return self.assemble(sides=torch.stack([aspect.abs() / 2, -aspect.abs() / 2], -1))


class RegressionCode(LongEdgeCode):
    """The angle itself, in radians."""

    def __init__(self) -> None:
        super().__init__(angle=1)

    def decode_angle(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        theta = self.take(codes, "angle").squeeze(-1)
        return theta, torch.full_like(theta, math.nan)


class CslCode(LongEdgeCode):
    """A logit for each bin of `resolution_deg`; the angle is the middle of the best."""

    def __init__(self, resolution_deg: int) -> None:
        self.bins = 180 // resolution_deg
        super().__init__(angle=self.bins)

    def decode_angle(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        theta = bin_middle(self.take(codes, "angle").argmax(-1), self.bins)
        return theta, torch.full_like(theta, math.nan)


class AqeCode(LongEdgeCode):
    """The mean and the spread of a Gaussian, each through a sigmoid. Only the loss uses `resolution_deg`."""

    def __init__(self, resolution_deg: int) -> None:
        super().__init__(angle=1, sigma=1)
        self.bins = 180 // resolution_deg

    def decode_angle(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        mean, sigma = self.take(codes, "angle", "sigma").sigmoid().unbind(-1)
        return math.pi * (mean - 0.5), sigma


class WithAuxiliary(Code):
    """A code followed by a part that only training reads: the outputs of auxiliary heads."""

    def __init__(self, inner: Code, auxiliary: int) -> None:
        super().__init__(**inner.part_widths, auxiliary=auxiliary)
        self.inner = inner

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.decode(self.take(codes, *self.inner.parts), references)

    def stretch(self, aspect: Tensor) -> Tensor:
        return F.pad(self.inner.stretch(aspect), (0, self.part_widths["auxiliary"]))


class InProposalFrame(Code):
    """A code in the frame of a proposal, whose angle is in the column `FRAME` of its references."""

    def __init__(self, inner: Code) -> None:
        super().__init__(**inner.part_widths)
        self.inner = inner

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        boxes, sigma = self.inner.decode(codes, references[..., :FRAME])
        return rotate_about(boxes, references[..., CENTRE], references[..., FRAME]), sigma

    def stretch(self, aspect: Tensor) -> Tensor:
        return self.inner.stretch(aspect)


def rotate_about(boxes: Tensor, pivots: Tensor, angle_rad: Tensor) -> Tensor:
    """Return each box turned about its pivot."""
    dx, dy = (boxes[..., CENTRE] - pivots).unbind(-1)
    cos = angle_rad.cos()
    sin = angle_rad.sin()
    centres = pivots + torch.stack([dx * cos - dy * sin, dx * sin + dy * cos], -1)
    theta = boxes[..., THETA] + angle_rad
    return torch.cat([centres, boxes[..., SIDES], theta[..., None]], -1)


def bin_middle(index: Tensor, bins: int) -> Tensor:
    return (index.float() + 0.5) * (math.pi / bins) - math.pi / 2
