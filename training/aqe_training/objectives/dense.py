"""The objective of the default network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.network.detector import BoxCode, Detector, Prediction
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.objectives.assignment import assign, quality_focal
from aqe_training.objectives.box import box_loss


class DenseObjective(nn.Module):
    """Learns from the labels and, if there is one, from a `teacher` with the same classes, cells and code."""

    def __init__(self, network: Detector, config: LossConfig, teacher: Detector | None = None) -> None:
        super().__init__()
        self.network, self.config = network, config
        self._teachers = [teacher] if teacher else []  # in a list, it is neither trained nor saved

    def forward(self, batch: Batch) -> Tensor:
        prediction = in_float32(self.network(batch.pixels))
        with torch.no_grad():
            lessons = [in_float32(teacher(batch.pixels)) for teacher in self._teachers]
        with torch.autocast(batch.pixels.device.type, enabled=False):
            loss = dense_loss(prediction, self.network.code, batch, self.config)
            return loss + sum(imitation_loss(*map(_without_sigma, (prediction, lesson))) for lesson in lessons)


def _without_sigma(prediction: Prediction) -> Prediction:
    """A student's sigma must speak of its own errors, not of its teacher's."""
    return prediction._replace(codes=prediction.codes[..., :-1])


def in_float32(prediction: Prediction) -> Prediction:
    return Prediction(*(part.float() for part in prediction))


def dense_loss(prediction: Prediction, code: BoxCode, batch: Batch, config: LossConfig) -> Tensor:
    """Teach each assigned cell its object's box, and a score equal to the IoU it reaches; checked ground scores 0."""
    rows, is_taken, iou = assign(prediction, code, batch)
    images, (_, cells, classes) = batch.images[:, None], prediction.logits.shape
    slots = ((images * cells + rows) * classes + batch.labels[:, None]).flatten()
    targets = torch.full_like(prediction.logits, -1).flatten()
    targets = targets.scatter_reduce_(0, slots, torch.where(is_taken, iou, -1).flatten(), "amax").view_as(
        prediction.logits
    )
    is_taught = (targets >= 0) | batch.checked_at(prediction.references[..., :2])
    weights = (iou + 0.05) * is_taken
    class_loss = (quality_focal(prediction.logits, targets.clamp(min=0)) * is_taught).sum()

    truth = batch.boxes[:, None].expand(-1, rows.shape[1], -1)
    boxes = box_loss(code, prediction.codes[images, rows], prediction.references[images, rows], truth, config)
    return (class_loss + (boxes * weights).sum()) / weights.sum().clamp(min=len(batch.pixels))


def imitation_loss(prediction: Prediction, lesson: Prediction) -> Tensor:
    """Pull every score towards the teacher's, and each box's code too, as far as the teacher believes in it."""
    scores = lesson.logits.sigmoid()
    weights = scores.amax(2).square()
    codes = F.smooth_l1_loss(prediction.codes, lesson.codes, reduction="none", beta=0.1)
    total = quality_focal(prediction.logits, scores).sum() + 0.25 * (codes.sum(2) * weights).sum()
    return total / weights.sum().clamp(min=len(scores))
