"""Which cells of the dense network answer for each object. The cost grows with objects, not objects x cells."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.network.codes import SCALE, Code
from aqe_engine.network.dense import STRIDES
from aqe_engine.network.detector import Prediction
from aqe_training.crops.batch import Batch

_MOST_CELLS = 13
_MIN_SIDE_PX = 12.0  # so that even the smallest box holds the centre of a cell


class Assignment(NamedTuple):
    """For each of M objects, its 13 cheapest rows, whether it takes each, and the IoU that each now reaches."""

    rows: Tensor
    is_taken: Tensor
    iou: Tensor


def quality_focal(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy against soft targets, turned down where the score is already close."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets).square()


@torch.no_grad()
def assign(prediction: Prediction, code: Code, batch: Batch) -> Assignment:
    rows, is_near = rows_round(batch.boxes[:, CENTRE], batch.pixels.shape[1], STRIDES, reach=2)
    images = batch.images[:, None]
    truth = batch.boxes[:, None]
    references = prediction.references[images, rows]
    offsets = references[..., CENTRE] - truth[..., CENTRE]
    is_inside = is_near & is_within(offsets, truth[..., SIDES].clamp(min=_MIN_SIDE_PX), truth[..., THETA])

    iou = rotated_iou(code.decode(prediction.codes[images, rows], references)[0], truth, torch) * is_inside
    class_cost = quality_focal(prediction.logits[images, rows, batch.labels[:, None]], iou)
    cost = class_cost - 3 * (iou + 1e-7).log() + 10 ** (offsets.norm(dim=-1) / references[..., SCALE] - 3)
    wanted = iou.topk(_MOST_CELLS).values.sum(1, keepdim=True).floor().clamp(min=1)
    cost, cheapest = cost.masked_fill(~is_inside, math.inf).topk(_MOST_CELLS, largest=False)
    cost = cost.masked_fill(torch.arange(_MOST_CELLS, device=cost.device) >= wanted, math.inf)
    rows = rows.gather(1, cheapest)

    # A contested cell goes to the object for which it is cheaper.
    cells = images * prediction.logits.shape[1] + rows
    lowest = cost.new_full([prediction.logits.shape[:2].numel()], math.inf)
    lowest.scatter_reduce_(0, cells.flatten(), cost.flatten(), "amin")
    return Assignment(rows, cost.isfinite() & (cost <= lowest[cells]), iou.gather(1, cheapest))


def is_within(offsets: Tensor, sides: Tensor, theta: Tensor) -> Tensor:
    """Tell whether each point, given by its (..., 2) offset from a box's centre, lies in that box."""
    dx, dy = offsets.unbind(-1)
    cos = theta.cos()
    sin = theta.sin()
    return (torch.stack([dx * cos + dy * sin, dy * cos - dx * sin], -1).abs() <= sides / 2).all(-1)


def rows_round(centres: Tensor, size_px: int, strides: Sequence[int], reach: int) -> tuple[Tensor, Tensor]:
    """Return the (M, K) rows of the cells within `reach` of each centre on every level, and which of them exist."""
    steps = torch.arange(-reach, reach + 1, device=centres.device)
    rows = []
    exists = []
    first = 0
    for stride in strides:
        side = math.ceil(size_px / stride)
        near = (centres / stride).long()[..., None] + steps
        within = near.clamp(0, side - 1)
        is_real = near == within
        rows.append((first + within[:, 1, :, None] * side + within[:, 0, None]).flatten(1))
        exists.append((is_real[:, 1, :, None] & is_real[:, 0, None]).flatten(1))
        first += side * side
    return torch.cat(rows, 1), torch.cat(exists, 1)
