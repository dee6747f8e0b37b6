"""The objective of RetinaNet: the focal loss on every anchor, and the box loss on those that match an object."""

import torch
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from aqe_engine.network.hosts.retinanet import RetinaNet
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.objectives.box import box_loss
from aqe_training.objectives.matching import POSITIVE_IOU, match_anchors
from aqe_training.objectives.published import CLASS_WEIGHT

_NEGATIVE_IOU = 0.4


class RetinaObjective(nn.Module):
    def __init__(self, network: RetinaNet, config: LossConfig) -> None:
        super().__init__()
        self.network, self.config = network, config

    def forward(self, batch: Batch) -> Tensor:
        network = self.network
        levels = network.pyramid(network.normalise(batch.pixels))
        logits, codes, references = network.predict(levels)
        with torch.autocast(batch.pixels.device.type, enabled=False):
            truth, labels, iou = match_anchors(torch.cat(network.anchors.on(levels)), network.anchors, batch)
            is_positive = iou >= POSITIVE_IOU
            is_target = is_positive[..., None] & (labels[..., None] == torch.arange(logits.shape[2], device=iou.device))
            is_background = (is_positive | (iou < _NEGATIVE_IOU))[..., None] & batch.checked_at(references[..., :2])
            classes = (sigmoid_focal_loss(logits.float(), is_target.float()) * (is_target | is_background)).sum()
            rows = is_positive.nonzero(as_tuple=True)
            boxes = box_loss(network.code, codes[rows].float(), references[rows], truth[rows], self.config)
            return (CLASS_WEIGHT * classes + boxes.sum()) / max(len(boxes), len(logits))
