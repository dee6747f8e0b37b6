"""The region proposal network: upright boxes that may hold an object, the same number for every image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import box_convert, nms

from aqe_engine.geometry.boxes import CENTRE, SIDES
from aqe_engine.network.paper.pyramid import Anchors, upright_iou

_PIXELS_A_PROPOSAL = 512  # the usual 2,000 in 1024 x 1024, so that a larger tile finds no less
_FEWEST = 64
_MOST_IN_TRAINING = 2048
_MAX_IOU = 0.7
_MAX_DELTA = 4.0  # pooling takes time by the area, so a diverging network must not ask for vast regions
_ROUNDS = 4


class Objectness(NamedTuple):
    """The raw output for N images and A anchors."""

    logits: Tensor  # (N, A)
    deltas: Tensor  # (N, A, 4)
    anchors: Tensor  # (A, 4)


class RegionProposalNetwork(nn.Module):
    anchors = Anchors((4, 8, 16, 32, 64), sizes=1)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = RPNHead(width, self.anchors.a_cell)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Objectness]:
        """Return (N, P, 4) proposals, best first, and what they were made from."""
        logits, deltas = ([self.anchors.rows_of(each).float() for each in part] for part in self.head(levels))
        parts = [Objectness(s[..., 0], d, a) for s, d, a in zip(logits, deltas, self.anchors.on(levels), strict=True)]
        count = max(_FEWEST, levels[0].shape[2:].numel() * self.anchors.strides[0] ** 2 // _PIXELS_A_PROPOSAL)
        count = min(count, _MOST_IN_TRAINING) if self.training else count
        with torch.no_grad():
            scores, boxes = (torch.cat(each, 1) for each in zip(*(self._best(p, count) for p in parts), strict=True))
            proposals = boxes.take_along_dim(scores.topk(count).indices[..., None], 1)
        whole = torch.cat(logits, 1)[..., 0], torch.cat(deltas, 1), torch.cat([part.anchors for part in parts])
        return proposals, Objectness(*whole)

    def _best(self, level: Objectness, count: int) -> tuple[Tensor, Tensor]:
        """Return the scores and the boxes of a level's best rows. Suppressed ones stay, with a score under 0."""
        logits, rows = level.logits.topk(min(count, len(level.anchors)))
        boxes = apply_deltas(level.anchors[rows], level.deltas.take_along_dim(rows[..., None], 1))
        is_kept = parallel_nms(boxes) if self.training else greedy_nms(boxes)
        return logits.sigmoid() - (~is_kept).float(), boxes


def apply_deltas(anchors: Tensor, deltas: Tensor) -> Tensor:
    deltas = deltas.clamp(-_MAX_DELTA, _MAX_DELTA)
    sides = anchors[..., SIDES]
    return torch.cat([anchors[..., CENTRE] + sides * deltas[..., CENTRE], sides * deltas[..., SIDES].exp()], -1)


def deltas_between(anchors: Tensor, boxes: Tensor) -> Tensor:
    """Undo `apply_deltas`."""
    shifts = (boxes[..., CENTRE] - anchors[..., CENTRE]) / anchors[..., SIDES]
    return torch.cat([shifts, (boxes[..., SIDES] / anchors[..., SIDES]).log()], -1)


def greedy_nms(boxes: Tensor) -> Tensor:
    """Tell which of (N, K, 4) boxes, best first, survive greedy suppression."""
    is_kept = torch.zeros_like(boxes[..., 0], dtype=torch.bool)
    ranks = -torch.arange(boxes.shape[1], device=boxes.device).float()
    for image, bounds in enumerate(box_convert(boxes, "cxcywh", "xyxy")):
        is_kept[image, nms(bounds, ranks, _MAX_IOU)] = True
    return is_kept


def parallel_nms(boxes: Tensor) -> Tensor:
    """As `greedy_nms`, for a whole batch at once and without making a GPU wait, in memory that grows as K squared.

    Each round settles one more link of every chain of overlaps. After an even number, a box in doubt is kept.
    """
    beats = (upright_iou(boxes[:, :, None], boxes[:, None]) > _MAX_IOU).triu(1)
    is_kept = ~beats.any(1)
    for _ in range(_ROUNDS - 1):
        is_kept = ~(beats & is_kept[..., None]).any(1)
    return is_kept
