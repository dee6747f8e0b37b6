"""What a branch minimises. The backbone runs without a backward pass, and nothing but the branch changes.

A batch's classes are the branch's own, and then the stand-in for rejections.
"""

import copy
import functools
import math
from typing import Self, cast

import torch
from torch import Tensor

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA
from aqe_engine.network.branched import Branch, BranchedDetector
from aqe_engine.network.detector import Prediction
from aqe_engine.network.weights import fold_batch_norm
from aqe_training.config import LossConfig
from aqe_training.crops.batch import CHECKED_STRIDE_PX, Batch
from aqe_training.fitting.loop import Objective
from aqe_training.losses.assignment import is_within, quality_focal
from aqe_training.losses.dense import dense_loss, in_float32
from aqe_training.paper.box_losses import box_loss

_HARD_NEGATIVE_WEIGHT = 0.12
_LOG_GAMMA = 0.5


class BranchObjective(Objective[Branch]):
    """Trains a copy of one of a child's branches, on the features of its frozen backbone."""

    def __init__(self, child: BranchedDetector, name: str) -> None:
        super().__init__(cast(Branch, copy.deepcopy(child.branches[name])))
        self.frozen = copy.deepcopy(child).eval().requires_grad_(False)
        fold_batch_norm(self.frozen)

    def train(self, mode: bool = True) -> Self:
        self.network.train(mode)
        return self

    def forward(self, batch: Batch) -> Tensor:
        batch = _without_rejections(batch)
        negative = hard_negative(batch)
        pixels = torch.cat([batch.pixels, negative.pixels])
        both = in_float32(self.network(self.frozen.backbone(self.frozen.normalise(pixels))))
        count = len(batch.pixels)
        on_batch = Prediction(*(part[:count] for part in both))
        on_negative = Prediction(*(part[count:] for part in both))
        with torch.autocast(batch.pixels.device.type, enabled=False):
            false_alarms = quality_focal(on_negative.logits, torch.zeros_like(on_negative.logits))
            is_background = negative.checked_at(on_negative.references[..., CENTRE])
            code = self.frozen.code
            loss = dense_loss(on_batch, code, batch, functools.partial(box_loss, code, config=LossConfig()))
            return loss + _HARD_NEGATIVE_WEIGHT * (false_alarms * is_background).sum()


def _without_rejections(batch: Batch) -> Batch:
    is_real = batch.labels < batch.checked.shape[3] - 1
    return Batch(
        batch.pixels, batch.boxes[is_real], batch.labels[is_real], batch.images[is_real], batch.checked[..., :-1]
    )


def hard_negative(batch: Batch) -> Batch:
    """Return the first crop with light and dark exchanged and its colours shuffled, and with no objects.

    A class that has only seen one suburb takes any dark oblong elsewhere for one of its own: a car, a deck, a shadow.
    The suburb's negative is full of such things, since every bright roof has become one, and they are all background.
    The objects' own ground is left unchecked, as the negative of a white car is a black car.
    """
    colours = torch.randperm(3).tolist()
    gamma = math.exp(_LOG_GAMMA * (2 * torch.rand(()).item() - 1))
    pixels = 255 * (1 - batch.pixels[:1, ..., colours] / 255).clamp(min=0) ** gamma
    checked = batch.checked[:1] & ~_near(batch.boxes[batch.images == 0], batch.checked.shape[1])[..., None]
    return Batch(pixels, batch.boxes[:0], batch.labels[:0], batch.images[:0], checked)


def _near(boxes: Tensor, cells: int) -> Tensor:
    """Return (cells, cells): whether each lies within a cell's width of some box."""
    steps = (torch.arange(cells, device=boxes.device) + 0.5) * CHECKED_STRIDE_PX
    centres = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)[:, :, None]
    return is_within(centres - boxes[:, CENTRE], boxes[:, SIDES] + 2 * CHECKED_STRIDE_PX, boxes[:, THETA]).any(2)
