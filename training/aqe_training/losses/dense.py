"""The objective of the default network."""

import torch
from torch import Tensor

from aqe_engine.geometry.boxes import CENTRE
from aqe_engine.network.codes import Code
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.detector import Detector, Prediction
from aqe_training.crops.batch import Batch
from aqe_training.fitting.loop import Objective
from aqe_training.losses.assignment import assign, quality_focal
from aqe_training.losses.box import BoxLoss


class DenseObjective(Objective[Detector]):
    def __init__(self, network: DenseDetector, box_loss: BoxLoss) -> None:
        super().__init__(network)
        self.code = network.code
        self.box_loss = box_loss

    def forward(self, batch: Batch) -> Tensor:
        prediction = in_float32(self.network(batch.pixels))
        with torch.autocast(batch.pixels.device.type, enabled=False):
            return dense_loss(prediction, self.code, batch, self.box_loss)


def in_float32(prediction: Prediction) -> Prediction:
    return Prediction(*(part.float() for part in prediction))


def dense_loss(prediction: Prediction, code: Code, batch: Batch, box_loss: BoxLoss) -> Tensor:
    """Train each assigned cell to its object's box, and to a score equal to its IoU; checked ground scores 0."""
    rows, is_taken, iou = assign(prediction, code, batch)
    images = batch.images[:, None]
    _, cells, classes = prediction.logits.shape
    slots = ((images * cells + rows) * classes + batch.labels[:, None]).flatten()
    targets = torch.full_like(prediction.logits, -1).flatten()
    targets.scatter_reduce_(0, slots, torch.where(is_taken, iou, -1).flatten(), "amax")
    targets = targets.view_as(prediction.logits)
    is_supervised = (targets >= 0) | batch.checked_at(prediction.references[..., CENTRE])
    weights = (iou + 0.05) * is_taken
    class_loss = (quality_focal(prediction.logits, targets.clamp(min=0)) * is_supervised).sum()

    truth = batch.boxes[:, None].expand(-1, rows.shape[1], -1)
    boxes = box_loss(prediction.codes[images, rows], prediction.references[images, rows], truth)
    return (class_loss + (boxes * weights).sum()) / weights.sum().clamp(min=len(batch.pixels))
