"""What the second look minimises. A frozen detector proposes the boxes, so it learns from that one's own mistakes."""

import math
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, H, W, X, Y
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.network.detector import Detector
from aqe_engine.network.second_look import SecondLook, references_of
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.crops.chips import cut_chips, long_side_first
from aqe_training.fitting.loop import Objective
from aqe_training.losses.assignment import quality_focal
from aqe_training.losses.box import calibrated_loss
from aqe_training.losses.dense import in_float32
from aqe_training.paper.matching import match_regions, pick

_CHIPS_A_MEGAPIXEL = 160
_FEWEST_CHIPS = 14
_MATCHING_IOU = 0.3
_FRONT_WEIGHT = 0.5
# A detector's boxes are better on the data that it has learnt than they will be in use.
_JITTER_SHARE = 0.06
_JITTER_RAD = 0.35  # far beyond a detector's errors, which are too small to learn angles from


class SecondLookObjective(Objective[SecondLook]):
    def __init__(self, network: SecondLook, detector: Detector, config: LossConfig) -> None:
        super().__init__(network)
        self._detectors = [detector]  # in a list, it is neither trained nor saved
        self._config = config

    def forward(self, batch: Batch) -> Tensor:
        boxes = self._proposals(batch.pixels)
        with torch.autocast(batch.pixels.device.type, enabled=False):
            chips = cut_chips(batch.pixels, boxes)
        opinion = self.network(chips, boxes[..., SIDES].flatten(0, 1))
        logits, codes, fronts = (part.float().unflatten(0, boxes.shape[:2]) for part in opinion[:3])
        with torch.autocast(batch.pixels.device.type, enabled=False):
            return self._loss(logits, codes, fronts, boxes, batch)

    @torch.no_grad()
    def _proposals(self, pixels: Tensor) -> Tensor:
        """Draw the same number of boxes from each crop, by their scores. Return (N, K, 5), long side first."""
        (detector,) = self._detectors
        prediction = in_float32(detector(pixels))
        count = max(_FEWEST_CHIPS, round(_CHIPS_A_MEGAPIXEL * pixels.shape[1] ** 2 / 1e6))
        scores = prediction.logits.amax(2).sigmoid()
        # Weak cells are so many that, drawn by their plain scores, they would crowd out all the others.
        weights = scores * (scores / 0.15).clamp(max=1) ** 2
        rows = (weights / torch.empty_like(weights).exponential_()).topk(count).indices
        boxes, _ = detector.code.decode(pick(prediction.codes, rows), pick(prediction.references, rows))
        return long_side_first(_jittered(boxes))

    def _loss(self, logits: Tensor, codes: Tensor, fronts: Tensor, boxes: Tensor, batch: Batch) -> Tensor:
        match = match_regions(boxes, batch, upright=False)
        is_object = match.iou >= _MATCHING_IOU
        truth = _in_frame(match.truth, boxes)
        references = references_of(boxes[..., SIDES])
        code = self.network.code

        iou = rotated_iou(code.decode(codes.detach(), references)[0], truth, torch) * is_object
        is_label = F.one_hot(match.labels, logits.shape[2]) * is_object[..., None]
        is_supervised = is_label.bool() | batch.checked_at(boxes[..., CENTRE])
        class_loss = (quality_focal(logits, is_label * iou[..., None]) * is_supervised).sum()

        truth = torch.where(is_object[..., None], truth, _in_frame(boxes, boxes))
        box_loss = (calibrated_loss(code, codes, references, truth, self._config) * iou).sum()

        has_front = is_object & F.pad(cast(Tensor, batch.has_front), (0, 1))[match.objects]
        side = (truth[..., THETA] / (math.pi / 2)).round().long() % 4
        front_loss = (F.cross_entropy(fronts.movedim(2, 1), side, reduction="none") * has_front).sum()
        return (2 * class_loss + box_loss + _FRONT_WEIGHT * front_loss) / iou.sum().clamp(min=len(boxes))


def _jittered(boxes: Tensor) -> Tensor:
    noise = torch.randn_like(boxes) * torch.rand_like(boxes[..., :1])
    shift = _JITTER_SHARE * boxes[..., SIDES].amin(-1, keepdim=True) * noise[..., CENTRE]
    sides = (boxes[..., SIDES] * (_JITTER_SHARE * noise[..., SIDES]).exp()).clamp(min=1)
    theta = boxes[..., THETA] + _JITTER_RAD * noise[..., THETA] * torch.rand_like(boxes[..., THETA])
    return torch.cat([boxes[..., CENTRE] + shift, sides, theta[..., None]], -1)


def _in_frame(boxes: Tensor, frames: Tensor) -> Tensor:
    """Return boxes as seen from the centres of others, along those's own axes."""
    dx = boxes[..., X] - frames[..., X]
    dy = boxes[..., Y] - frames[..., Y]
    cos = frames[..., THETA].cos()
    sin = frames[..., THETA].sin()
    theta = boxes[..., THETA] - frames[..., THETA]
    return torch.stack([dx * cos + dy * sin, dy * cos - dx * sin, boxes[..., W], boxes[..., H], theta], -1)
