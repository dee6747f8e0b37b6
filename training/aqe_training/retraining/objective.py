"""What a branch minimises. The backbone runs without a backward pass, and nothing but the branch changes.

A batch's classes are the branch's own, and then the stand-in for rejections.
"""

import copy
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.network.branched import Branch, BranchedDetector
from aqe_engine.network.detector import Prediction
from aqe_engine.network.weights import fold_batch_norm
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.fitting.devices import low_precision
from aqe_training.objectives.assignment import assign, quality_focal
from aqe_training.objectives.dense import dense_loss, imitation_loss, in_float32
from aqe_training.retraining.rehearsal import invent_features
from aqe_training.retraining.strange_ground import strange_ground
from aqe_training.retraining.time_limit import TimeLimit

_BACKGROUND_LOGIT = -2.2  # a score of 0.1; pushing false boxes further would cost true objects elsewhere
_REHEARSED_A_STEP = 2
_STRANGE_WEIGHT = 0.12


class Learning(nn.Module):
    """For a branch of classes that are new to the model, which has nothing to forget."""

    def __init__(self, child: BranchedDetector, name: str) -> None:
        super().__init__()
        self.network = cast(Branch, copy.deepcopy(child.branches[name]))
        self.frozen = copy.deepcopy(child).eval().requires_grad_(False)
        fold_batch_norm(self.frozen)

    def train(self, mode: bool = True) -> Self:
        self.network.train(mode)
        return self

    def forward(self, batch: Batch) -> Tensor:
        batch = _without_rejections(batch)
        strange = strange_ground(batch)
        both = in_float32(self.network(self._features(torch.cat([batch.pixels, strange.pixels]))))
        with torch.autocast(batch.pixels.device.type, enabled=False):
            loss = dense_loss(Prediction(*(part[:-1] for part in both)), self.frozen.code, batch, LossConfig())
            false_alarms = quality_focal(both.logits[-1:], torch.zeros_like(both.logits[-1:]))
            return loss + _STRANGE_WEIGHT * (false_alarms * strange.checked_at(both.references[-1:, :, :2])).sum()

    def _features(self, pixels: Tensor) -> list[Tensor]:
        return self.frozen.backbone(self.frozen.normalise(pixels))


class Mending(Learning):
    """For a branch with skills to keep. It mends its mistakes, and everywhere else follows its former self.

    It prepares its rehearsal within `limit`.
    """

    def __init__(
        self, child: BranchedDetector, name: str, example: Batch, rehearsal_crops: int, limit: TimeLimit
    ) -> None:
        super().__init__(child, name)
        self.former, device = self.frozen.branches[name], example.pixels.device
        self.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        # These gradients are not scaled, and would vanish in float16.
        with torch.autocast(device.type, torch.bfloat16, enabled=low_precision(device) == torch.bfloat16):
            self._invented = invent_features(self.network, self._features(example.pixels), rehearsal_crops, limit)

    def train(self, mode: bool = True) -> Self:
        """Keep the batch statistics, which describe far more imagery than the user's."""
        return super().train(False)

    def forward(self, batch: Batch) -> Tensor:
        chosen, batch = torch.randperm(len(self._invented[0]))[:_REHEARSED_A_STEP], _without_rejections(batch)
        real, invented = self._features(batch.pixels), [level[chosen] for level in self._invented]
        now, then = in_float32(self.network(real)), in_float32(self.former(real))
        rehearsal = in_float32(self.network(invented)), in_float32(self.former(invented))
        with torch.autocast(batch.pixels.device.type, enabled=False):
            boxes_alone = batch._replace(checked=torch.zeros_like(batch.checked))
            learning = dense_loss(now, self.frozen.code, boxes_alone, LossConfig())
            return learning + _drift(now, self._mended(then, now, batch)) + _drift(*rehearsal)

    @torch.no_grad()
    def _mended(self, then: Prediction, now: Prediction, batch: Batch) -> Prediction:
        """Return the former answer without its false boxes, and agreeing with `now` wherever a label speaks instead."""
        is_background = batch.checked_at(then.references[..., :2])
        logits = torch.where(is_background, then.logits.clamp(max=_BACKGROUND_LOGIT), then.logits)
        rows, is_taken, _ = assign(now, self.frozen.code, batch)
        objects = is_taken.nonzero()[:, 0]
        cells, codes = (batch.images[objects], rows[is_taken]), then.codes.clone()
        slots = (*cells, batch.labels[objects])
        logits[slots], codes[cells] = now.logits[slots], now.codes[cells]
        # An accepted box is the model's own answer, and would teach it that its angles have no error.
        has_sigma = self.frozen.code.decode(then.codes, then.references)[1].isfinite()
        codes[..., -1] = torch.where(has_sigma, then.codes[..., -1], codes[..., -1])
        return Prediction(logits, codes, then.references)


def _without_rejections(batch: Batch) -> Batch:
    is_real = batch.labels < batch.checked.shape[3] - 1
    return Batch(
        batch.pixels, batch.boxes[is_real], batch.labels[is_real], batch.images[is_real], batch.checked[..., :-1]
    )


def _drift(now: Prediction, then: Prediction) -> Tensor:
    # Scores near 0 hardly count in the imitation, yet they are all that most cells show of most classes.
    return 2 * imitation_loss(now, then) + F.mse_loss(now.logits, then.logits)
