"""What one training step sees."""

from typing import NamedTuple

import torch
from torch import Tensor

from aqe_engine.geometry.boxes import Array

CHECKED_STRIDE_PX = 8


class Batch(NamedTuple):
    """N square crops, and the M objects in all of them."""

    pixels: Tensor  # (N, S, S, 3) floats from 0 to 255
    boxes: Tensor  # (M, 5)
    labels: Tensor  # (M,)
    images: Tensor  # (M,) the crop that each object is in
    checked: Tensor  # (N, S / 8, S / 8, classes): whether ground without a label is background for the class
    has_front: Tensor | None = None  # (M,) whether a box's theta points to its object's front

    def checked_at(self, points: Tensor) -> Tensor:
        """Return (N, R, classes) for (N, R, 2) points."""
        column, row = (points / CHECKED_STRIDE_PX).long().clamp(0, self.checked.shape[1] - 1).unbind(-1)
        return self.checked[torch.arange(len(points), device=points.device)[:, None], row, column]


def upload(values: Array, device: torch.device) -> Tensor:
    """Copy an array to the device, floats in single precision, without waiting for the work queued there."""
    tensor = torch.from_numpy(values.astype("f4") if values.dtype.kind == "f" else values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
