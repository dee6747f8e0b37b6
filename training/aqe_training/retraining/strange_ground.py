"""Ground unlike the user's, made from it.

A class that has only seen one suburb takes any dark oblong elsewhere for one of its own: a car, a deck, a shadow.
The suburb's negative is full of such things, since every bright roof has become one, and they are all background.
"""

import math

import torch
from torch import Tensor

from aqe_training.crops.batch import CHECKED_STRIDE_PX, Batch
from aqe_training.objectives.assignment import is_within

_LOG_GAMMA = 0.5


def strange_ground(batch: Batch) -> Batch:
    """Return the first crop with light and dark exchanged and its colours shuffled, and with no objects.

    Its objects' ground is left unchecked, as the negative of a white car is a black car.
    """
    colours, gamma = torch.randperm(3).tolist(), math.exp(_LOG_GAMMA * (2 * torch.rand(()).item() - 1))
    pixels = 255 * (1 - batch.pixels[:1, ..., colours] / 255).clamp(min=0) ** gamma
    checked = batch.checked[:1] & ~_near(batch.boxes[batch.images == 0], batch.checked.shape[1])[..., None]
    return Batch(pixels, batch.boxes[:0], batch.labels[:0], batch.images[:0], checked)


def _near(boxes: Tensor, cells: int) -> Tensor:
    """Return (cells, cells): whether each lies within a cell's width of some box."""
    steps = (torch.arange(cells, device=boxes.device) + 0.5) * CHECKED_STRIDE_PX
    centres = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[:, :, None]
    return is_within(centres - boxes[:, :2], boxes[:, 2:4] + 2 * CHECKED_STRIDE_PX, boxes[:, 4]).any(2)
