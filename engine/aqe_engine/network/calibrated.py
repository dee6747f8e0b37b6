"""The default box code: no seam in the angle, and a sigma that can be read in degrees (docs/method.md)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.network.detector import MAX_LOG_SIDE

MIN_SIGMA_RAD = 0.004


class CalibratedCode:
    """Eight numbers, `dx, dy, size, ex, ey, fx, fy, v`, that are the same for both spellings of a box."""

    width = 8

    def decode(self, codes: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
        dx, dy, size, ex, ey, fx, fy, v = codes.unbind(-1)
        x, y, scale = references.unbind(-1)
        theta = torch.atan2(fy, fx) / 4
        # Detached, or the gradient of the box's shape would turn its frame.
        aspect = ex * torch.cos(2 * theta.detach()) + ey * torch.sin(2 * theta.detach())
        w = scale * (size + aspect / 2).clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        h = scale * (size - aspect / 2).clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp()
        return torch.stack([x + scale * dx, y + scale * dy, w, h, theta], -1), v.sigmoid() + MIN_SIGMA_RAD

    def stretch(self, aspect: Tensor) -> Tensor:
        return F.pad(torch.stack([aspect, torch.zeros_like(aspect), torch.ones_like(aspect)], -1), (3, 2))

    def encode_shape(self, boxes: Tensor, references: Tensor) -> Tensor:
        """Return the (..., 5) targets for `size, ex, ey, fx, fy`."""
        w, h, theta = boxes[..., 2:].unbind(-1)
        size, aspect = torch.log(torch.sqrt(w * h) / references[..., 2]), torch.log(w / h)
        ex, ey = aspect * torch.cos(2 * theta), aspect * torch.sin(2 * theta)
        return torch.stack([size, ex, ey, torch.cos(4 * theta), torch.sin(4 * theta)], -1)
