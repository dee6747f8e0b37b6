"""Finish the rest: keeping and dropping undecided boxes by their confidence.

They stay unreviewed. A kept box is a detection and a dropped one a candidate, which is all that exports, counts,
audits and training need to know.
"""

from __future__ import annotations

from threading import Event
from typing import NamedTuple

import numpy as np

from aqe_plugin.aqe_contract.learning import NO_CLASS
from aqe_plugin.aqe_contract.mistakes import Mistakes, expected_mistakes
from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS, DROPPED, KEPT, REJECTED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.boxes import Array
from aqe_plugin.review.core.merge import is_same_class, is_same_object
from aqe_plugin.review.core.outcomes import CheckedGround
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.tally import Tally
from aqe_plugin.review.store import columns, queries
from aqe_plugin.review.store.records import Detection
from aqe_plugin.review.store.tables import Tables


class Forecast(NamedTuple):
    """The number of undecided boxes that are shown, and the mistakes among them and the hidden ones."""

    shown: int
    mistakes: Mistakes


class Finished(NamedTuple):
    dropped: int
    added: int


class Finishing:
    """For the undecided boxes of a class, or of all, in a tally's area.

    Two kinds are spared: one with a note would lose it as a candidate, and one that looks like another class is no
    false box, though its confidence says so. And nothing changes layers on checked ground, where what is shown and
    what is not both pass for the analyst's word.
    """

    def __init__(self, review: Review, tally: Tally, class_name: str | None) -> None:
        self._review = review
        self._boxes = tally.boxes
        with review.read() as tables:
            has_note = np.isin(tally.boxes.fids, list(queries.annotated(tables)))
        self._rows = np.flatnonzero(tally.having(class_name, None) & tally.boxes.is_open)
        self._is_shown = ~tally.boxes.is_candidate[self._rows]
        checked = CheckedGround()
        checked.read(review)
        self._is_checked = checked.holds(tally.boxes, tally.classes)[self._rows]
        self._is_spared = (has_note | (tally.boxes.suggestions != NO_CLASS))[self._rows]
        self.spared = int(self._is_spared.sum())
        self.count = len(self._rows) - self.spared

    def now(self) -> Forecast:
        return self._forecast(self._is_shown)

    def after(self, least_confidence: float) -> Forecast:
        return self._forecast(self._is_kept(least_confidence))

    def finish(self, least_confidence: float) -> Finished:
        """Do it, as one step of the history."""
        is_kept = self._is_kept(least_confidence)

        def fids(is_chosen: Array) -> list[int]:
            return self._boxes.fids[self._rows[is_chosen & ~self._is_spared]].tolist()

        def work(tables: Tables, stop: Event) -> Finished:
            dropped = fids(self._is_shown & ~is_kept)
            columns.drop(tables, dropped)
            columns.mark(tables, DETECTIONS, fids(self._is_shown & is_kept), KEPT)
            # Any that is not moved below stays so marked.
            columns.mark(tables, CANDIDATES, fids(~self._is_shown), DROPPED)
            rising = [row for fid in fids(~self._is_shown & is_kept) if (row := tables.row(CANDIDATES, fid))]
            rising.sort(key=lambda row: -(row["confidence"] or 0))
            return Finished(len(dropped), sum(_keep(tables, Detection(CANDIDATES, row), stop) for row in rising))

        return self._review.change_in_bulk("finishing", work)

    def _is_kept(self, least_confidence: float) -> Array:
        is_sure = self._boxes.confidences[self._rows] >= np.float32(least_confidence)
        return np.where(self._is_spared | self._is_checked, self._is_shown, is_sure)

    def _forecast(self, is_shown: Array) -> Forecast:
        mistakes = expected_mistakes(
            self._boxes.confidences[self._rows], self._boxes.turned_chances[self._rows], is_shown
        )
        return Forecast(int(is_shown.sum()), mistakes)


def _keep(tables: Tables, candidate: Detection, stop: Event) -> bool:
    """Make a detection of a candidate, unless its object has a box: the model may give it one of each class."""
    if stop.is_set():
        raise Refusal("The finishing was cancelled.")
    geometry = candidate.geometry
    for row in tables.near(DETECTIONS, geometry.boundingBox()):
        other = Detection(DETECTIONS, row)
        if (other.status != REJECTED or is_same_class(candidate, other)) and is_same_object(candidate, geometry, other):
            return False
    tables.delete(CANDIDATES, candidate.row)
    tables.insert_box(DETECTIONS, candidate.values() | {"auto_decision": KEPT}, candidate.fid)
    return True
