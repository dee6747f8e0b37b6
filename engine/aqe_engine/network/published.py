"""The paper's box codes: the AQE head as published, and the two baselines that it is compared with.

Each spells a box as `dx, dy, ln(long side), ln(short side)`, in units of the reference's scale, and then the angle of
the long side, from -pi/2 to pi/2. They differ only in how they spell that angle.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.network.detector import MAX_LOG_SIDE

PLACE_WIDTH = 4


def within_half_turn(angle_rad: Tensor) -> Tensor:
    """Return the same direction of a line in [-pi/2, pi/2)."""
    return (angle_rad + math.pi / 2) % math.pi - math.pi / 2


def long_edge(boxes: Tensor) -> Tensor:
    """Return the spelling of each box in which w is the long side and theta lies in [-pi/2, pi/2)."""
    x, y, w, h, theta = boxes.unbind(-1)
    theta = within_half_turn(torch.where(w < h, theta + math.pi / 2, theta))
    return torch.stack([x, y, torch.maximum(w, h), torch.minimum(w, h), theta], -1)


class LongEdgeCode(ABC):
    width: int

    @abstractmethod
    def angle(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the angle and its sigma, from the numbers that follow the first four."""

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        origins, scale = references[..., :2], references[..., 2:]
        sides = scale * codes[..., 2:PLACE_WIDTH].clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        theta, sigma = self.angle(codes[..., PLACE_WIDTH:])
        return torch.cat([origins + scale * codes[..., :2], sides, theta[..., None]], -1), sigma

    def stretch(self, aspect: Tensor) -> Tensor:
        return F.pad(torch.stack([aspect.abs() / 2, -aspect.abs() / 2], -1), (2, self.width - PLACE_WIDTH))


class RegressionCode(LongEdgeCode):
    """The angle itself, in radians."""

    width = PLACE_WIDTH + 1

    def angle(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs[..., 0], torch.full_like(outputs[..., 0], math.nan)


class CslCode(LongEdgeCode):
    """A logit for each bin of `resolution_deg`; the angle is the middle of the best."""

    def __init__(self, resolution_deg: int) -> None:
        self.bins = 180 // resolution_deg
        self.width = PLACE_WIDTH + self.bins

    def angle(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        theta = bin_middle(outputs.argmax(-1), self.bins)
        return theta, torch.full_like(theta, math.nan)


class AqeCode(LongEdgeCode):
    """The mean and the spread of a Gaussian, each through a sigmoid. Only the loss uses `resolution_deg`."""

    width = PLACE_WIDTH + 2

    def __init__(self, resolution_deg: int) -> None:
        self.bins = 180 // resolution_deg

    def angle(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return math.pi * (outputs[..., 0].sigmoid() - 0.5), outputs[..., 1].sigmoid()


def bin_middle(index: Tensor, bins: int) -> Tensor:
    return (index.float() + 0.5) * (math.pi / bins) - math.pi / 2
