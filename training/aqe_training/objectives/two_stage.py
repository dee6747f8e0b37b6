"""The objective of Faster R-CNN and RoI-Transformer. All images have as many rows, so none is looped over."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.network.detector import Prediction
from aqe_engine.network.hosts.proposals import Objectness, Proposer, deltas_between
from aqe_engine.network.hosts.two_stage import RegionHead, TwoStageDetector, with_background
from aqe_engine.network.published import long_edge
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.objectives.box import box_loss
from aqe_training.objectives.matching import POSITIVE_IOU, draw, envelopes, match_anchors, match_regions, pick
from aqe_training.objectives.published import CLASS_WEIGHT, L1_BETA

_ANCHORS_AN_IMAGE, _MOST_REGIONS = 256, 512
_NEGATIVE_ANCHOR_IOU = 0.3


class TwoStageObjective(nn.Module):
    def __init__(self, network: TwoStageDetector, config: LossConfig) -> None:
        super().__init__()
        self.network, self.config = network, config

    def forward(self, batch: Batch) -> Tensor:
        # Only layers run in 16 bits: they hand back float32, and autocast lowers nothing that the losses use.
        network = self.network
        levels = network.pyramid(network.normalise(batch.pixels))
        proposals, objectness = network.proposer(levels)
        count = min(_MOST_REGIONS, proposals.shape[1] // 2)
        known = _some_true_boxes(batch, count // 4)

        regions = torch.cat([F.pad(proposals, (0, 1)), envelopes(known)], 1)
        loss, prediction = self._head_loss(network.upright, levels, regions, count, batch)
        if network.rotated:
            regions = torch.cat([network.upright.regions_from(prediction), long_edge(known)], 1)
            loss = loss + self._head_loss(network.rotated, levels, regions, count, batch)[0]
        return loss + proposal_loss(objectness, batch)

    def _head_loss(
        self, head: RegionHead, levels: Sequence[Tensor], regions: Tensor, count: int, batch: Batch
    ) -> tuple[Tensor, Prediction]:
        """Run `head` on `count` regions an image, of which at most the first quarter hold an object."""
        match, quarter = match_regions(regions, batch, upright=head is self.network.upright), count // 4
        is_positive, checked = match.iou >= POSITIVE_IOU, batch.checked_at(regions[..., :2])
        rows, is_drawn = draw(is_positive, ~is_positive & checked.any(2), count, quarter)
        prediction, (truth, labels, iou) = head(levels, pick(regions, rows)), match.at(rows)
        is_positive = is_drawn & (iou >= POSITIVE_IOU)

        classes = class_loss(prediction.logits, labels, is_positive, pick(checked, rows))
        _, codes, references = (part[:, :quarter] for part in prediction)
        boxes = box_loss(head.code, codes, references, truth[:, :quarter], self.config)
        return CLASS_WEIGHT * _mean(classes, is_drawn) + _mean(boxes, is_positive[:, :quarter]), prediction


def class_loss(logits: Tensor, labels: Tensor, is_positive: Tensor, checked: Tensor) -> Tensor:
    """Return each row's cross-entropy. One without an object is background or any class that nobody checked there."""
    logits = with_background(logits)
    is_label = torch.arange(logits.shape[2], device=logits.device) == 1 + labels[..., None]
    is_allowed = torch.where(is_positive[..., None], is_label, F.pad(~checked, (1, 0), value=True))
    return logits.logsumexp(2) - logits.masked_fill(~is_allowed, -math.inf).logsumexp(2)


def proposal_loss(objectness: Objectness, batch: Batch) -> Tensor:
    """Proposals are for every class at once, so only ground that is checked for some class is background."""
    logits, deltas, anchors = objectness
    match = match_anchors(anchors, Proposer.anchors, batch)
    any_class = batch._replace(checked=batch.checked.any(3, keepdim=True))
    is_checked = any_class.checked_at(anchors[:, :2].expand(len(logits), -1, -1))[..., 0]
    is_negative = is_checked & (match.iou < _NEGATIVE_ANCHOR_IOU)
    rows, is_drawn = draw(match.iou >= POSITIVE_IOU, is_negative, _ANCHORS_AN_IMAGE, _ANCHORS_AN_IMAGE // 2)
    truth, _, iou = match.at(rows)
    is_positive = iou >= POSITIVE_IOU

    scores = F.binary_cross_entropy_with_logits(logits.gather(1, rows), is_positive.float(), reduction="none")
    targets = deltas_between(anchors[rows], envelopes(truth)[..., :4])
    boxes = F.smooth_l1_loss(pick(deltas, rows), targets, reduction="none", beta=L1_BETA).sum(2)
    return _mean(scores + boxes * is_positive, is_drawn)


def _some_true_boxes(batch: Batch, count: int) -> Tensor:
    """Return (N, count or fewer, 5) regions to learn from while proposals are poor.

    An image with too few objects is given others' boxes, which are matched like any region and so are background.
    """
    is_own = batch.images == torch.arange(len(batch.pixels), device=batch.images.device)[:, None]
    luck = torch.rand(is_own.shape, device=is_own.device) + is_own
    return batch.boxes[luck.topk(min(count, len(batch.boxes))).indices]


def _mean(losses: Tensor, is_counted: Tensor) -> Tensor:
    return (losses * is_counted).sum() / is_counted.sum().clamp(min=len(losses))
