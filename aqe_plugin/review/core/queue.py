"""The boxes to look at, in order, and the analyst's place among them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from threading import Event
from typing import Any

import numpy as np
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.learning import NO_CLASS
from aqe_plugin.aqe_contract.schema import CANDIDATES, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.background import BackgroundJob
from aqe_plugin.review.core.boxes import GONE, Array
from aqe_plugin.review.core.learning import Learning
from aqe_plugin.review.core.listing import ORDERS, SIMILAR, SUGGESTED, Filter, Listing, in_order, list_boxes
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.core.tally import Tally
from aqe_plugin.review.store.records import Detection

# Of the boxes that keep their place, so many at the end count as about to be decided.
_AHEAD = 120


class Queue(QObject):
    """A decided box keeps its place until the filter changes, so that one can step back to it.

    What is learnt reorders the boxes to come. Those in hand, those before them and the gallery's page stay.
    """

    listed = pyqtSignal()
    reordered = pyqtSignal()
    renewed = pyqtSignal()  # the boxes to come are others
    counted = pyqtSignal()
    moved = pyqtSignal()
    failed = pyqtSignal(str)

    def __init__(self, selection: Selection, learning: Learning, wanted: Filter) -> None:
        super().__init__()
        self.selection = selection
        self.review = selection.review
        self.index = learning.index
        self.filter = wanted
        self.cut_deg = 0.0
        self.fids: list[int] = []
        self.position: int | None = None
        self.page_end = 0  # how far the gallery shows the queue
        self.classes: set[str] = set()
        self.loading = True
        self._learning = learning
        self._listing: Listing | None = None
        self._decided: set[int] = set()
        self._edited_while_listing: list[Array] = []
        self._is_awaited = False
        self._lacks_examples = False
        self._listed_with: object = None
        self._lister = BackgroundJob()
        self._lister.finished.connect(self._take_listing)
        self._reorderer = BackgroundJob()
        self._reorderer.finished.connect(self._take_order)
        self.index.emptied.connect(self._load)
        self.index.loaded.connect(self._load)
        self.index.edited.connect(self._follow)
        self.index.failed.connect(self._fail)
        self.review.suggested.connect(self._renew)
        learning.updated.connect(self._follow_learning)
        self._load()

    @property
    def tally(self) -> Tally | None:
        if self._listing is None or self.index.boxes is None:
            return None
        return Tally(self.index.boxes, self.index.classes, self._listing.is_in_area)

    @property
    def busy(self) -> bool:
        return self.loading or self._reorderer.busy

    def close(self) -> None:
        self._lister.cancel()
        self._reorderer.cancel()

    def refilter(self, **changes: Any) -> None:
        self.filter = replace(self.filter, **changes)
        self.index.retry()
        self._load()

    def go(self, position: int | None) -> None:
        self.take([] if position is None else [position])

    def take(self, positions: Sequence[int]) -> None:
        """Take boxes in hand, and stand at the last of them."""
        found = self.selection.read([self.fids[position] for position in positions])
        self.position = max(positions, default=None)
        self.selection.select(found)
        self.moved.emit()

    def step(self, places: int) -> None:
        if self.position is None or not self.selection.detections:
            self.resume()
        else:
            self.go(min(max(self.position + places, 0), len(self.fids) - 1))

    def resume(self) -> None:
        """Go to the box at which the analyst left off, or to the first; while they are being listed, once they are."""
        self.index.retry()
        self._is_awaited = self.loading
        self.go(self.next_undecided(self.position or 0))

    def move_on(self) -> None:
        """Go to the next box that awaits a decision, then to those that were skipped, and at last to none."""
        self.go(self.next_undecided(0 if self.position is None else self.position + 1))

    def next_undecided(self, start: int) -> int | None:
        skipped = range(start if self.filter.status in (UNREVIEWED, CANDIDATES) else 0)
        positions = chain(range(start, len(self.fids)), skipped)
        return next((position for position in positions if self.fids[position] not in self._decided), None)

    def is_at(self, detection: Detection) -> bool:
        return self.position is not None and detection.fid == self.fids[self.position]

    def go_to(self, detection: Detection) -> bool:
        """Take up the queue from a box, if it is in it."""
        listed = detection.fid in self.fids
        if listed:
            self.go(self.fids.index(detection.fid))
        return listed

    def settled_fids(self) -> list[int]:
        """Return the boxes that keep their place."""
        return self.fids[: self._kept()]

    def suggestion_at(self, position: int) -> str | None:
        """Return the class that is offered for a box. It does not change under the analyst's eyes."""
        if self._listing is None or self.filter.order != SUGGESTED or position >= len(self.fids):
            return None
        label = self._listing.suggestions[self._listing.rows[position]]
        is_offered = label != NO_CLASS and self.fids[position] not in self._decided
        return self.index.classes.names[label] if is_offered else None

    def accept(self, positions: Sequence[int]) -> None:
        """Accept the boxes in hand; those that are on show at these positions, as the class offered for them."""
        offered = {self.fids[position]: name for position in positions if (name := self.suggestion_at(position))}
        self.selection.accept(offered)

    def _load(self) -> None:
        self.loading = True
        self._listing = None
        self._edited_while_listing = []
        self.close()
        if boxes := self.index.boxes:
            evidence = self._learning.evidence
            wanted = self.filter
            self._listed_with = evidence
            self._lacks_examples = wanted.order == SIMILAR and not self._are_examples_described()
            self._lister.start(lambda _: list_boxes(boxes, self.index.classes, evidence, wanted))
        self.counted.emit()

    def _take_listing(self, listing: Listing) -> None:
        boxes = self.index.boxes
        if boxes is None:
            return
        under_way = self.position is not None
        self._listing = listing
        self.cut_deg = listing.cut_deg
        self.fids = boxes.fids[listing.rows].tolist()
        self.page_end = 0
        self.loading = False
        self.position = None
        self._decided = set()
        self._note_classes(boxes.labels[~boxes.are(GONE)])
        for rows in self._edited_while_listing:
            self._note_edits(rows)
        self.listed.emit()
        self.counted.emit()
        if self._is_awaited or (under_way and self.selection.single):
            try:
                self.resume()
            except Refusal as error:
                self.failed.emit(str(error))
        if self._listed_with is not self._learning.evidence:
            self._follow_learning()

    def _renew(self) -> None:
        """List the boxes to come afresh. That is done at once, as a page must not be turned to boxes that are gone."""
        boxes = self.index.boxes
        head = None if self._listing is None else self._listing.rows[: self._kept()]
        if boxes is None or head is None or not len(head) or boxes.are(GONE)[head].any():
            self._load()
            return
        self._reorderer.cancel()
        listing = list_boxes(boxes, self.index.classes, self._learning.evidence, self.filter)
        tail = listing.rows[~np.isin(listing.rows, head)]
        self._listing = listing._replace(rows=np.concatenate([head, tail]))
        self.fids = boxes.fids[self._listing.rows].tolist()
        self.renewed.emit()
        self.reordered.emit()

    def _follow_learning(self) -> None:
        if self.loading:
            return
        if self._lacks_examples and self._are_examples_described():
            self._load()
        elif ORDERS[self.filter.order].is_live and self.fids:
            self._reorderer.start_next(self._prepare_order)
        self.counted.emit()

    def _prepare_order(self) -> Callable[[Event], tuple[Array, Array]]:
        boxes = self.index.boxes
        if boxes is None or self._listing is None:
            raise RuntimeError("The queue is reordered only while it is listed.")
        ahead, rest = np.split(self._listing.rows, [self._kept()])
        arguments = (boxes, self.index.classes, self._learning.evidence, self.filter, rest, ahead[-_AHEAD:])
        return lambda _: (in_order(*arguments), boxes.suggestions)

    def _take_order(self, result: tuple[Array, Array]) -> None:
        """The analyst may have gone on meanwhile, or back."""
        if self._listing is None or self.index.boxes is None:
            return
        order, learnt = result
        kept = max(self._kept(), len(self.fids) - len(order))
        head = self._listing.rows[:kept]
        tail = order[~np.isin(order, head)]
        suggestions = learnt.copy()
        suggestions[head] = self._listing.suggestions[head]
        self._listing = self._listing._replace(rows=np.concatenate([head, tail]), suggestions=suggestions)
        self.fids[kept:] = self.index.boxes.fids[tail].tolist()
        self.reordered.emit()

    def _kept(self) -> int:
        return min(max(self.page_end, 0 if self.position is None else self.position + 1), len(self.fids))

    def _are_examples_described(self) -> bool:
        evidence = self._learning.evidence
        if evidence is None or self.index.boxes is None:
            return False
        rows = self.index.boxes.rows_of(np.array(self.filter.similar_to))
        return bool((evidence.labels[rows[(rows >= 0) & (rows < len(evidence.labels))]] != NO_CLASS).any())

    def _fail(self, message: str) -> None:
        self.loading = False
        self.failed.emit(message)

    def _follow(self, rows: Array) -> None:
        if self._listing is None:
            self._edited_while_listing.append(rows)
        else:
            self._note_edits(rows)
            self.counted.emit()

    def _note_edits(self, rows: Array) -> None:
        boxes = self.index.boxes
        if boxes is None or self._listing is None:
            return
        is_in_area = np.pad(self._listing.is_in_area, (0, len(boxes.fids) - len(self._listing.is_in_area)))
        is_in_area[rows] = False
        area = self.filter.area()
        is_in_area[boxes.centred_in(area, rows) if area else rows] = True
        self._listing = self._listing._replace(is_in_area=is_in_area)
        self._note_classes(boxes.labels[rows])
        self._decided.update(boxes.fids[rows].tolist())
        self._decided.difference_update(boxes.fids[rows[boxes.is_open[rows]]].tolist())

    def _note_classes(self, labels: Array) -> None:
        self.classes.update(
            filter(None, (self.index.classes.names[label] for label in np.flatnonzero(np.bincount(labels))))
        )
