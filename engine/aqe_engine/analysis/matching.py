"""Pairing the boxes of two dates that lie on the same ground."""

from typing import NamedTuple

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array, envelopes
from aqe_engine.geometry.overlap import rotated_iou

_PAIRS_AT_ONCE = 20_000


class Pairs(NamedTuple):
    """Indices into two sets of boxes, and how much each pair overlaps."""

    first: Array
    second: Array
    iou: Array

    def where(self, wanted: Array) -> "Pairs":
        return Pairs(self.first[wanted], self.second[wanted], self.iou[wanted])


def overlapping(first: Array, second: Array, least_iou: float) -> Pairs:
    tree = shapely.STRtree(shapely.box(*envelopes(second).T))
    one, other = tree.query(shapely.box(*envelopes(first).T))
    iou = np.zeros(len(one))
    for start in range(0, len(one), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        iou[part] = rotated_iou(first[one[part]], second[other[part]])
    return Pairs(one, other, iou).where(iou >= least_iou)


def one_to_one(pairs: Pairs, rank: Array) -> Pairs:
    """Return the pairs that are left when the best ranked is taken again and again, and its rivals dropped."""
    waiting = np.argsort(-rank, kind="stable")
    taken = [waiting[:0]]
    while len(waiting):
        first = pairs.first[waiting]
        second = pairs.second[waiting]
        best = np.intersect1d(np.unique(first, return_index=True)[1], np.unique(second, return_index=True)[1])
        taken.append(waiting[best])
        waiting = waiting[~np.isin(first, first[best]) & ~np.isin(second, second[best])]
    return pairs.where(np.concatenate(taken))
