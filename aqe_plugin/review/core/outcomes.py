"""What each box teaches. The engine's `analysis/learning.py` holds the same rules for `aqe learn`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from aqe_plugin.aqe_contract.schema import CHECKED_AREAS, EXAMPLE_STATUSES, REJECTED
from aqe_plugin.review.core.boxes import Array, Boxes, ClassLabels
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.shapes import Area

_BOXES_A_STEP = 256


class Outcomes(NamedTuple):
    values: Array
    """1 for a real box, 0 for a false one and NaN for an undecided one."""
    is_ruled_out: Array
    """Whether each is a candidate that was left on checked ground, or that repeats a real box."""


class CheckedGround:
    """The boxes that lie on ground that is checked for their class. For one thread at a time."""

    def __init__(self) -> None:
        self._areas: list[tuple[bytes, frozenset[str]]] = []
        self._rows_on: dict[bytes, Array] = {}

    def read(self, review: Review) -> None:
        with review.read_in_turn() as tables:
            self._areas = [(row["geom"], tables.classes_of(row)) for row in tables.rows(CHECKED_AREAS) if row["geom"]]

    def holds(self, boxes: Boxes, classes: ClassLabels) -> Array:
        if new := [shape for shape, _ in self._areas if shape not in self._rows_on]:
            strips = _Strips(boxes, np.arange(len(boxes.fids)))
            for shape in new:
                area = Area(from_blob(shape))
                bounds = area.geometry.boundingBox()
                _, near = strips.between(np.array([bounds.xMinimum()]), np.array([bounds.xMaximum()]))
                self._rows_on[shape] = boxes.centred_in(area, near)
        is_checked = np.zeros(len(boxes.fids), bool)
        for names in {names for _, names in self._areas}:
            rows = np.concatenate([self._rows_on[shape] for shape, own in self._areas if own == names])
            is_checked[rows[np.isin(boxes.labels[rows], list(map(classes.find, names)))]] = True
        return is_checked


def outcomes_of(boxes: Boxes, is_on_checked_ground: Array) -> Outcomes:
    is_real = boxes.are(*EXAMPLE_STATUSES)
    is_candidate = boxes.is_candidate & boxes.is_open
    is_duplicate = _centred_on_their_like(boxes, np.flatnonzero(is_candidate), np.flatnonzero(is_real))
    is_left = is_candidate & is_on_checked_ground & ~is_duplicate
    values = np.select([is_real, boxes.are(REJECTED) | is_left], [np.float32(1), np.float32(0)], np.float32("nan"))
    return Outcomes(values, is_left | is_duplicate)


def _centred_on_their_like(boxes: Boxes, rows: Array, others: Array) -> Array:
    """Tell, of all boxes, which are among `rows` and centred on one of `others` of the same class."""
    is_centred = np.zeros(len(boxes.fids), bool)
    strips = _Strips(boxes, rows if len(others) else rows[:0])
    for some in np.split(others, range(_BOXES_A_STEP, len(others), _BOXES_A_STEP)):
        x, y = boxes.corners[some].transpose(2, 0, 1)
        places, inner = strips.between(x.min(1), x.max(1))
        is_near = np.abs(boxes.centres[inner, 1] - boxes.centres[some[places], 1]) <= np.ptp(y, axis=1)[places] / 2
        is_near &= boxes.labels[inner] == boxes.labels[some[places]]
        inner = inner[is_near]
        rays = boxes.corners[some[places[is_near]]] - boxes.centres[inner, None]
        following = np.roll(rays, 1, axis=1)
        turns = rays[..., 0] * following[..., 1] - rays[..., 1] * following[..., 0]
        is_centred[inner[(turns >= 0).all(1) | (turns <= 0).all(1)]] = True
    return is_centred


class _Strips:
    """Some boxes from west to east, which is index enough for small shapes."""

    def __init__(self, boxes: Boxes, rows: Array) -> None:
        self._rows = rows[np.argsort(boxes.centres[rows, 0])]
        self._x = boxes.centres[self._rows, 0]

    def between(self, wests: Array, easts: Array) -> tuple[Array, Array]:
        """Return each pair of a strip's number and the row of a box that is centred in it."""
        starts = np.searchsorted(self._x, wests)
        counts = np.searchsorted(self._x, easts, "right") - starts
        strips = np.repeat(np.arange(len(starts)), counts)
        return strips, self._rows[np.arange(len(strips)) - (np.cumsum(counts) - counts - starts)[strips]]
