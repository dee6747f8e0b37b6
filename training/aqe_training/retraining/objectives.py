"""What a branch minimises. The backbone runs without a backward pass, and nothing but the branch changes.

A batch's classes are the branch's own, and then the stand-in for rejections.
"""

import copy
import functools
import math
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA
from aqe_engine.network.branched import Branch, BranchedDetector
from aqe_engine.network.detector import Prediction
from aqe_engine.network.weights import fold_batch_norm
from aqe_training.config import LossConfig
from aqe_training.crops.batch import CHECKED_STRIDE_PX, Batch
from aqe_training.fitting.devices import low_precision
from aqe_training.fitting.loop import Objective
from aqe_training.losses.assignment import assign, is_within, quality_focal
from aqe_training.losses.dense import dense_loss, distillation_loss, in_float32
from aqe_training.paper.box_losses import box_loss
from aqe_training.retraining.deadline import Deadline
from aqe_training.retraining.replay import synthesise_features

_BACKGROUND_LOGIT = -2.2  # a score of 0.1; pushing false boxes further would cost true objects elsewhere
_REPLAYED_A_STEP = 2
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

    def features(self, pixels: Tensor) -> list[Tensor]:
        return self.frozen.backbone(self.frozen.normalise(pixels))

    def label_loss(self, prediction: Prediction, batch: Batch) -> Tensor:
        code = self.frozen.code
        return dense_loss(prediction, code, batch, functools.partial(box_loss, code, config=LossConfig()))


class NewClassObjective(BranchObjective):
    """For a branch of classes that are new to the model, which has nothing to forget."""

    def forward(self, batch: Batch) -> Tensor:
        batch = _without_rejections(batch)
        negative = hard_negative(batch)
        both = in_float32(self.network(self.features(torch.cat([batch.pixels, negative.pixels]))))
        count = len(batch.pixels)
        on_batch = Prediction(*(part[:count] for part in both))
        on_negative = Prediction(*(part[count:] for part in both))
        with torch.autocast(batch.pixels.device.type, enabled=False):
            false_alarms = quality_focal(on_negative.logits, torch.zeros_like(on_negative.logits))
            is_background = negative.checked_at(on_negative.references[..., CENTRE])
            return self.label_loss(on_batch, batch) + _HARD_NEGATIVE_WEIGHT * (false_alarms * is_background).sum()


class CorrectionObjective(BranchObjective):
    """For a branch with skills to keep. It learns from the labels, and everywhere else by distillation from its parent.

    It synthesises its replay before `deadline`.
    """

    def __init__(
        self, child: BranchedDetector, name: str, example: Batch, replay_crops: int, deadline: Deadline
    ) -> None:
        super().__init__(child, name)
        self.teacher = self.frozen.branches[name]
        device = example.pixels.device
        self.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        # These gradients are not scaled, and would vanish in float16.
        with torch.autocast(device.type, torch.bfloat16, enabled=low_precision(device) == torch.bfloat16):
            self._replay = synthesise_features(self.network, self.features(example.pixels), replay_crops, deadline)

    def train(self, mode: bool = True) -> Self:
        """Keep the batch statistics, which describe far more imagery than the user's."""
        return super().train(False)

    def forward(self, batch: Batch) -> Tensor:
        chosen = torch.randperm(len(self._replay[0]))[:_REPLAYED_A_STEP]
        batch = _without_rejections(batch)
        student, teacher = self._predictions(self.features(batch.pixels))
        on_replay = self._predictions([level[chosen] for level in self._replay])
        with torch.autocast(batch.pixels.device.type, enabled=False):
            boxes_alone = batch._replace(checked=torch.zeros_like(batch.checked))
            loss = self.label_loss(student, boxes_alone)
            return loss + _drift(student, self._corrected(teacher, student, batch)) + _drift(*on_replay)

    def _predictions(self, features: list[Tensor]) -> tuple[Prediction, Prediction]:
        return in_float32(self.network(features)), in_float32(self.teacher(features))

    @torch.no_grad()
    def _corrected(self, teacher: Prediction, student: Prediction, batch: Batch) -> Prediction:
        """Return the teacher's answer without its false boxes, and the student's own wherever a label speaks."""
        code = self.frozen.code
        is_background = batch.checked_at(teacher.references[..., CENTRE])
        logits = torch.where(is_background, teacher.logits.clamp(max=_BACKGROUND_LOGIT), teacher.logits)
        rows, is_taken, _ = assign(student, code, batch)
        objects, _ = is_taken.nonzero(as_tuple=True)
        cells = (batch.images[objects], rows[is_taken])
        slots = (*cells, batch.labels[objects])
        logits[slots] = student.logits[slots]
        codes = teacher.codes.clone()
        codes[cells] = student.codes[cells]
        # An accepted box is the model's own answer, and would train it to think that its angles have no error.
        if sigma := code.parts.get("sigma"):
            codes[..., sigma] = teacher.codes[..., sigma]
        return Prediction(logits, codes, teacher.references)


def _without_rejections(batch: Batch) -> Batch:
    is_real = batch.labels < batch.checked.shape[3] - 1
    return Batch(
        batch.pixels, batch.boxes[is_real], batch.labels[is_real], batch.images[is_real], batch.checked[..., :-1]
    )


def _drift(student: Prediction, teacher: Prediction) -> Tensor:
    # Scores near 0 hardly count in the distillation, yet they are all that most cells show of most classes.
    return 2 * distillation_loss(student, teacher) + F.mse_loss(student.logits, teacher.logits)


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
