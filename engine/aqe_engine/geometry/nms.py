"""NMS-AQ: greedy suppression in the order of class score blended with angle quality."""

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array, envelopes
from aqe_engine.geometry.overlap import rotated_iou

MAX_IOU = 0.1

_PAIRS_AT_ONCE = 8192  # keeps the IoU's temporaries in the processor's cache


def rank(detections: Array, xi: float) -> Array:
    """Return the paper's `(1 - xi) * score + xi * quality`, where quality is 1 - sigma."""
    return (1 - xi) * detections["score"] + xi * (1 - np.nan_to_num(detections["sigma_rad"]))


def leaders(boxes: Array, ranks: Array, groups: Array, max_iou: float) -> Array:
    """Return, for each box, the index of a kept box of its group that suppresses it, or its own if it is kept.

    The kept boxes are exactly those of one-at-a-time greedy suppression. They are found in rounds: a box with no
    better, undecided neighbour must be kept, and only pairs with a kept box ever need their IoU.
    """
    order = np.argsort(-ranks, kind="stable")
    boxes = boxes[order]
    better, worse = _neighbours(boxes, groups[order])
    leader = np.arange(len(boxes))
    while len(better):
        is_waiting = np.zeros(len(boxes), bool)
        is_waiting[worse] = True
        is_open = is_waiting[better]
        kept, rival = better[~is_open], worse[~is_open]
        loses = _pair_iou(boxes, kept, rival) > max_iou
        np.minimum.at(leader, rival[loses], kept[loses])
        is_waiting[rival[loses]] = False
        is_open = is_open & is_waiting[better] & is_waiting[worse]
        better, worse = better[is_open], worse[is_open]
    in_given_order = np.empty_like(leader)
    in_given_order[order] = order[leader]
    return in_given_order


def _neighbours(boxes: Array, groups: Array) -> tuple[Array, Array]:
    """Return the pairs i < j of one group whose envelopes meet."""
    diagonals = shapely.linestrings(envelopes(boxes).reshape(-1, 2, 2))
    i, j = shapely.STRtree(diagonals).query(diagonals)
    is_pair = (i < j) & (groups[i] == groups[j])
    return i[is_pair], j[is_pair]


def _pair_iou(boxes: Array, i: Array, j: Array) -> Array:
    iou = np.empty(len(i))
    for start in range(0, len(i), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        iou[part] = rotated_iou(boxes[i[part]], boxes[j[part]])
    return iou
