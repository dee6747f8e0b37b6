"""Which anchors and regions of the paper's hosts answer for each object, for a whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from aqe_engine.geometry.boxes import CENTRE
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.network.paper.pyramid import Anchors, upright_iou
from aqe_training.crops.batch import Batch
from aqe_training.losses.assignment import rows_round

POSITIVE_IOU = 0.5
_REACH_CELLS = 4  # no anchor farther from an object's centre than this is matched with it


class Match(NamedTuple):
    """For (N, R) rows: the object that each overlaps most, as a box and a label, and their IoU, which may be 0."""

    truth: Tensor
    labels: Tensor
    iou: Tensor
    objects: Tensor  # the object's index in the batch or, without one, the number of objects

    def at(self, rows: Tensor) -> "Match":
        return Match(pick(self.truth, rows), *(each.gather(1, rows) for each in self[1:]))


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """Return (N, S, K) of (N, R, K) values, for (N, S) rows."""
    return values.take_along_dim(rows[..., None], 1)


def envelopes(boxes: Tensor) -> Tensor:
    """Return the upright box round each, with an angle of 0."""
    x, y, w, h, theta = boxes.unbind(-1)
    cos = theta.cos().abs()
    sin = theta.sin().abs()
    return torch.stack([x, y, w * cos + h * sin, w * sin + h * cos, torch.zeros_like(x)], -1)


def match_anchors(anchors: Tensor, layout: Anchors, batch: Batch) -> Match:
    """Compare (A, 4) anchors with objects' envelopes. Each object's best anchor counts as a match, however poor."""
    cells, exists = rows_round(batch.boxes[:, CENTRE], batch.pixels.shape[1], layout.strides, _REACH_CELLS)
    rows = cells[..., None] * layout.a_cell + torch.arange(layout.a_cell, device=cells.device)
    iou = (upright_iou(anchors[rows], envelopes(batch.boxes)[:, None, None]) * exists[..., None]).flatten(1)
    iou = torch.where(iou == iou.amax(1, keepdim=True), iou.clamp(min=POSITIVE_IOU), iou)
    return _best(iou, rows.flatten(1), len(anchors), batch)


def match_regions(regions: Tensor, batch: Batch, *, upright: bool) -> Match:
    """Compare (N, R, 5) regions with the objects or, if they are `upright`, with the objects' envelopes."""
    own = regions[batch.images]
    truth = batch.boxes[:, None]
    iou = upright_iou(own, envelopes(truth)) if upright else rotated_iou(own, truth, torch)
    return _best(iou, torch.arange(regions.shape[1], device=iou.device), regions.shape[1], batch)


def draw(is_positive: Tensor, is_negative: Tensor, count: int, most_positive: int) -> tuple[Tensor, Tensor]:
    """Draw `count` rows of each image, positives first. Return them, and which are not mere padding."""
    noise = torch.rand(is_positive.shape, device=is_positive.device)
    cut = (noise * is_positive).topk(most_positive).values[:, -1:]
    is_chosen = is_positive & (noise >= cut)
    priority, rows = torch.where(is_chosen, 1 + noise, torch.where(is_negative, noise, -1)).topk(count)
    return rows, priority >= 0


def _best(iou: Tensor, rows: Tensor, rows_an_image: int, batch: Batch) -> Match:
    """Reduce the IoU of M objects with K `rows` each of their own image."""
    shape = (len(batch.pixels), rows_an_image)
    count = len(batch.boxes)
    slots = batch.images[:, None] * rows_an_image + rows
    best = iou.new_zeros(shape).flatten().scatter_reduce_(0, slots.flatten(), iou.flatten(), "amax")
    claims = torch.where(iou == best[slots], torch.arange(count, device=iou.device)[:, None], count)
    owners = (
        slots.new_full([len(best)], count).scatter_reduce_(0, slots.flatten(), claims.flatten(), "amin").view(shape)
    )
    # Rows without an object point at a stand-in, whose loss is finite and is then given no weight.
    boxes = torch.cat([batch.boxes, batch.boxes.new_ones(1, 5)])
    return Match(boxes[owners], torch.cat([batch.labels, batch.labels.new_zeros(1)])[owners], best.view(shape), owners)
