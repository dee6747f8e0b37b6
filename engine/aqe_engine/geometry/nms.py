"""NMS-AQ, which is greedy suppression in the order of class score blended with angle quality; and box voting."""

import math

import numpy as np

from aqe_engine.geometry.boxes import CENTRE, THETA, Array, H, W, X, Y, envelopes, frame_difference
from aqe_engine.geometry.overlap import rotated_iou, shared_area

MAX_IOU = 0.1

_INSIDE_SHARE = 0.7
_BOXES_AT_ONCE = 2048
_PAIRS_AT_ONCE = 8192  # which keep the temporaries in the processor's cache
_AGREEING_IOU = 0.5


def rank(detections: Array, xi: float) -> Array:
    """Return the paper's `(1 - xi) * score + xi * quality`, where quality is 1 - sigma."""
    return (1 - xi) * detections["score"] + xi * (1 - np.nan_to_num(detections["sigma_rad"]))


def leaders(
    boxes: Array, ranks: Array, groups: Array, max_iou: float, whole_px: float = math.inf, settled: Array | None = None
) -> Array:
    """Return, for each box, the index of a kept box of its group that suppresses it, or its own if it is kept.

    The kept boxes are exactly those of one-at-a-time greedy suppression. They are found in rounds: a box with no
    better, undecided neighbour must be kept, and only pairs with a kept box ever need their IoU.

    A kept box of `whole_px` or longer also suppresses the worse ones that lie inside it: its parts. Boxes with the same
    number in `settled` leave each other alone.
    """
    # The boxes are left in their order, in which neighbours on the ground are mostly neighbours in memory.
    best_first = np.argsort(-ranks, kind="stable")
    place = np.empty_like(best_first)
    place[best_first] = np.arange(len(boxes))
    # Two boxes of a given IoU share the least of the smaller one when they are of one size.
    a, b = _neighbours(boxes, groups, min(2 * max_iou / (1 + max_iou), _INSIDE_SHARE))
    if settled is not None:
        are_rivals = settled[a] != settled[b]
        a = a[are_rivals]
        b = b[are_rivals]
    better = np.where(place[a] < place[b], a, b)
    worse = a + b - better
    leaders_place = place.copy()
    while len(better):
        is_waiting = np.zeros(len(boxes), bool)
        is_waiting[worse] = True
        is_open = is_waiting[better]
        kept = better[~is_open]
        rival = worse[~is_open]
        loses = _suppresses(boxes, kept, rival, max_iou, whole_px)
        np.minimum.at(leaders_place, rival[loses], place[kept[loses]])
        is_waiting[rival[loses]] = False
        is_open = is_open & is_waiting[better] & is_waiting[worse]
        better = better[is_open]
        worse = worse[is_open]
    return best_first[leaders_place]


def _neighbours(boxes: Array, groups: Array, share: float) -> Array:
    """Return (2, n) pairs of one group whose envelopes have more than `share` of the smaller box in common.

    The index is a sweep from left to right along horizontal bands, which on a car park is several times as fast as a
    tree. A box is entered in every band that it touches, and a pair counts in the band where its overlap begins.
    """
    if not len(boxes):
        return np.zeros((2, 0), int)
    left, top, right, bottom = (envelopes(boxes) - np.tile(boxes[:, CENTRE].min(0), 2)).T.copy()
    areas = boxes[:, W] * boxes[:, H]
    band_px = max(2 * (bottom - top).mean(), 1)
    first = (top // band_px).astype(int)
    last = (bottom // band_px).astype(int)
    box, band = _ranges(first, last + 1)

    # Laid end to end, all bands of all groups make one line.
    offset = (band * (groups.max() + 1) + groups[box]) * (right.max() - left.min() + 1)
    order = np.argsort(offset + left[box])
    box, offset, begins_here = box[order], offset[order], (band == first[box])[order]
    left, top, right, bottom, least = (each[box] for each in (left, top, right, bottom, share * areas))
    stops = np.searchsorted(offset + left, offset + right, "right")
    pairs = []
    for start in range(0, len(box), _BOXES_AT_ONCE):
        part = np.arange(start, min(start + _BOXES_AT_ONCE, len(box)))
        a, b = _ranges(part + 1, stops[part])
        a += start
        height = np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b])
        is_pair = (np.minimum(right[a], right[b]) - left[b]) * height > np.minimum(least[a], least[b])
        is_pair &= begins_here[a] | begins_here[b]
        pairs.append((box[a[is_pair]], box[b[is_pair]]))
    return np.concatenate(pairs, 1)


def _ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return every (k, value) with `starts[k] <= value < stops[k]`."""
    counts = stops - starts
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) + np.repeat(stops - counts.cumsum(), counts)


def _suppresses(boxes: Array, kept: Array, rival: Array, max_iou: float, whole_px: float) -> Array:
    loses = np.empty(len(kept), bool)
    for start in range(0, len(kept), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        a = boxes[kept[part]]
        b = boxes[rival[part]]
        shared = shared_area(a, b)
        rival_area = b[:, W] * b[:, H]
        is_part = (np.maximum(a[:, W], a[:, H]) >= whole_px) & (shared > _INSIDE_SHARE * rival_area)
        loses[part] = is_part | (shared > max_iou * (a[:, W] * a[:, H] + rival_area - shared))
    return loses


def fused(detections: Array, leader: Array, weights: Array) -> tuple[Array, Array]:
    """Return the detections that are their own `leader`, each with the weighted mean of the boxes that agree with it.

    The second result tells which of all the detections voted.
    """
    is_leader = leader == np.arange(len(leader))
    has_voted = is_leader.copy()
    rivals = np.flatnonzero(~is_leader & (weights > 0))
    has_voted[rivals] = rotated_iou(detections["box"][rivals], detections["box"][leader[rivals]]) > _AGREEING_IOU
    boxes = detections["box"][has_voted]
    leader = leader[has_voted]
    weights = weights[has_voted]

    theta = detections["box"][leader, THETA]
    theta = theta + frame_difference(boxes[:, THETA], theta)
    # A box a quarter turn from its leader is the other spelling: its w is the leader's h.
    is_crossed = np.round((boxes[:, THETA] - theta) / (np.pi / 2)) % 2 == 1
    w = np.where(is_crossed, boxes[:, H], boxes[:, W])
    h = np.where(is_crossed, boxes[:, W], boxes[:, H])
    columns = (boxes[:, X], boxes[:, Y], w, h, theta, 1)
    *sums, total = (np.bincount(leader, weights * column, len(is_leader))[is_leader] for column in columns)
    kept = detections[is_leader]
    kept["box"] = np.column_stack(sums) / total[:, None]
    return kept, has_voted
