"""The objectives of RetinaNet and of the hosts with proposals. No image of a batch is looped over."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from aqe_engine.geometry.boxes import CENTRE, THETA
from aqe_engine.network.detector import Prediction
from aqe_engine.network.paper.codes import long_edge
from aqe_engine.network.paper.proposals import Objectness, RegionProposalNetwork, deltas_between
from aqe_engine.network.paper.retinanet import RetinaNet
from aqe_engine.network.paper.two_stage import RegionHead, TwoStageDetector, with_background
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.fitting.loop import Objective
from aqe_training.paper.box_losses import CLASS_WEIGHT, L1_BETA, box_loss
from aqe_training.paper.matching import POSITIVE_IOU, draw, envelopes, match_anchors, match_regions, pick

_NEGATIVE_IOU = 0.4
_ANCHORS_AN_IMAGE = 256
_MOST_REGIONS = 512
_NEGATIVE_ANCHOR_IOU = 0.3


class RetinaObjective(Objective[RetinaNet]):
    """The focal loss on every anchor, and the box loss on those that match an object."""

    def __init__(self, network: RetinaNet, config: LossConfig) -> None:
        super().__init__(network)
        self.config = config

    def forward(self, batch: Batch) -> Tensor:
        network = self.network
        levels = network.pyramid(network.normalise(batch.pixels))
        logits, codes, references = network.predict(levels)
        with torch.autocast(batch.pixels.device.type, enabled=False):
            truth, labels, iou, _ = match_anchors(torch.cat(network.anchors.on(levels)), network.anchors, batch)
            is_positive = iou >= POSITIVE_IOU
            is_target = is_positive[..., None] & (labels[..., None] == torch.arange(logits.shape[2], device=iou.device))
            is_background = (is_positive | (iou < _NEGATIVE_IOU))[..., None] & batch.checked_at(references[..., CENTRE])
            classes = (sigmoid_focal_loss(logits.float(), is_target.float()) * (is_target | is_background)).sum()
            rows = is_positive.nonzero(as_tuple=True)
            boxes = box_loss(network.code, codes[rows].float(), references[rows], truth[rows], self.config)
            return (CLASS_WEIGHT * classes + boxes.sum()) / max(len(boxes), len(logits))


class TwoStageObjective(Objective[TwoStageDetector]):
    def __init__(self, network: TwoStageDetector, config: LossConfig) -> None:
        super().__init__(network)
        self.config = config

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
        match = match_regions(regions, batch, upright=head is self.network.upright)
        quarter = count // 4
        is_positive = match.iou >= POSITIVE_IOU
        checked = batch.checked_at(regions[..., CENTRE])
        rows, is_drawn = draw(is_positive, ~is_positive & checked.any(2), count, quarter)
        prediction = head(levels, pick(regions, rows))
        truth, labels, iou, _ = match.at(rows)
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
    match = match_anchors(anchors, RegionProposalNetwork.anchors, batch)
    any_class = batch._replace(checked=batch.checked.any(3, keepdim=True))
    is_checked = any_class.checked_at(anchors[:, CENTRE].expand(len(logits), -1, -1))[..., 0]
    is_negative = is_checked & (match.iou < _NEGATIVE_ANCHOR_IOU)
    rows, is_drawn = draw(match.iou >= POSITIVE_IOU, is_negative, _ANCHORS_AN_IMAGE, _ANCHORS_AN_IMAGE // 2)
    truth, _, iou, _ = match.at(rows)
    is_positive = iou >= POSITIVE_IOU

    scores = F.binary_cross_entropy_with_logits(logits.gather(1, rows), is_positive.float(), reduction="none")
    targets = deltas_between(anchors[rows], envelopes(truth)[..., :THETA])
    boxes = F.smooth_l1_loss(pick(deltas, rows), targets, reduction="none", beta=L1_BETA).sum(2)
    return _mean(scores + boxes * is_positive, is_drawn)


def _some_true_boxes(batch: Batch, count: int) -> Tensor:
    """Return (N, count or fewer, 5) regions to learn from while proposals are poor.

    An image with too few objects is given others' boxes, which are matched like any region and so are background.
    """
    is_own = batch.images == torch.arange(len(batch.pixels), device=batch.images.device)[:, None]
    noise = torch.rand(is_own.shape, device=is_own.device) + is_own
    return batch.boxes[noise.topk(min(count, len(batch.boxes))).indices]


def _mean(losses: Tensor, is_counted: Tensor) -> Tensor:
    return (losses * is_counted).sum() / is_counted.sum().clamp(min=len(losses))
