"""Box codes: how a network's outputs spell a box and the spread of its angle. docs/method.md gives the equations."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from aqe_engine.geometry.boxes import THETA, H, W

MAX_LOG_SIDE = 6.0
MIN_SIGMA_RAD = 0.004
SCALE = 2
"""The column of a reference that follows its centre: the length in pixels that its row's code is measured in."""


class Code(ABC):
    """A row of numbers in named parts. It has a part `sigma` only if it estimates the spread of its angle."""

    def __init__(self, **part_widths: int) -> None:
        self.part_widths = part_widths
        self.parts: dict[str, slice] = {}
        self.width = 0
        for name, width in part_widths.items():
            self.parts[name] = slice(self.width, self.width + width)
            self.width += width

    @abstractmethod
    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        """Return (..., 5) boxes and (...) sigma in radians, which is NaN if the code has none."""

    @abstractmethod
    def stretch(self, aspect: Tensor) -> Tensor:
        """Return the (..., width) code for the sides of an upright box with this ln(w / h) and the reference's area."""

    def take(self, codes: Tensor, *names: str) -> Tensor:
        """Return the named parts of (..., width) codes, side by side."""
        return torch.cat([codes[..., self.parts[name]] for name in names], -1)

    def assemble(self, **given: Tensor) -> Tensor:
        """Return (..., width) codes with the given parts, and zeros in all others."""
        like = next(iter(given.values()))
        zeros = {name: like.new_zeros(*like.shape[:-1], width) for name, width in self.part_widths.items()}
        return torch.cat(list((zeros | given).values()), -1)


class CalibratedCode(Code):
    """The default: the same for both spellings of a box, with no seam in the angle, and a sigma that is true."""

    def __init__(self) -> None:
        super().__init__(offset=2, size=1, aspect=2, angle=2, sigma=1)

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        x, y, scale = references.unbind(-1)
        dx, dy = self.take(codes, "offset").unbind(-1)
        size = self.take(codes, "size").squeeze(-1)
        ex, ey = self.take(codes, "aspect").unbind(-1)
        fx, fy = self.take(codes, "angle").unbind(-1)
        sigma = self.take(codes, "sigma").squeeze(-1).sigmoid() + MIN_SIGMA_RAD

        theta = torch.atan2(fy, fx) / 4
        # Detached, or the gradient of the box's shape would turn its frame.
        aspect = ex * torch.cos(2 * theta.detach()) + ey * torch.sin(2 * theta.detach())
        w = scale * (size + aspect / 2).clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        h = scale * (size - aspect / 2).clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        return torch.stack([x + scale * dx, y + scale * dy, w, h, theta], -1), sigma

    def stretch(self, aspect: Tensor) -> Tensor:
        upright = torch.stack([torch.ones_like(aspect), torch.zeros_like(aspect)], -1)
        return self.assemble(aspect=aspect[..., None] * upright, angle=upright)

    def encode_shape(self, boxes: Tensor, references: Tensor) -> dict[str, Tensor]:
        """Return the targets for the parts that give a box's shape."""
        w = boxes[..., W]
        h = boxes[..., H]
        theta = boxes[..., THETA]
        return {
            "size": torch.log(torch.sqrt(w * h) / references[..., SCALE])[..., None],
            "aspect": torch.log(w / h)[..., None] * _direction(2 * theta),
            "angle": _direction(4 * theta),
        }


def _direction(angle_rad: Tensor) -> Tensor:
    return torch.stack([angle_rad.cos(), angle_rad.sin()], -1)
