"""The boxes to look at, in order, and the analyst's place among them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain
from threading import Event
from typing import Any

import numpy as np
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.schema import DETECTIONS, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.background import BackgroundJob
from aqe_plugin.review.core.listing import Filter, Listing, Ranking, Tally, list_boxes
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.store.geopackage import centre
from aqe_plugin.review.store.records import Detection, Edit


class Queue(QObject):
    """A decided box keeps its place until the filter changes, so that one can step back to it."""

    listed = pyqtSignal()
    counted = pyqtSignal()
    moved = pyqtSignal()
    failed = pyqtSignal(str)

    def __init__(self, selection: Selection, wanted: Filter) -> None:
        super().__init__()
        self.selection = selection
        self.review = selection.review
        self.filter = wanted
        self.ranking = wanted.ranking()
        self.tally: Tally | None = None
        self.cut_deg = 0.0
        self.fids: list[int] = []
        self.position: int | None = None
        self.page_end = 0  # how far the gallery shows the queue
        self.classes: set[str] = set()
        self.loading = False
        self._decided: set[int] = set()
        self._is_awaited = False
        self._is_rerank_due = False
        self._background = BackgroundJob()
        self._reranker = BackgroundJob()
        self._reranker.finished.connect(self._take_order)
        self._reranker.failed.connect(self.failed)
        self._background.finished.connect(self._take_listing)
        self._background.failed.connect(self._fail)
        # A reader would hold up the write, and its counts would be stale after it.
        self.review.about_to_write.connect(self.stop_reading)
        self.review.changed.connect(self._follow)
        self.review.reloaded.connect(self.recount)
        self._load()

    def stop_reading(self) -> None:
        self._background.cancel()
        self._reranker.cancel()

    def refilter(self, **changes: Any) -> None:
        if "area_wkt" in changes:
            self.tally = None
        self.filter = replace(self.filter, **changes)
        if "by_score" in changes:
            self.ranking = self.filter.ranking()
        self._load()

    def rerank(self, ranking: Ranking) -> None:
        """Put the boxes to come in another order. The box in hand, those before it and the gallery's page stay."""
        self.ranking = ranking
        if self.loading:
            self._load()
        else:
            self._is_rerank_due = True
            self._reranker.start(self._order)

    def recount(self) -> None:
        self.tally = None
        self._load()

    def retry_listing(self) -> None:
        """Go on with a listing that a write broke off."""
        if self.loading and not self._background.busy:
            self._load()
        elif self._is_rerank_due and not self._reranker.busy:
            self._reranker.start(self._order)

    def go(self, position: int | None) -> None:
        found = [] if position is None else self.review.detections([self.fids[position]])
        self.position = position
        self.selection.select(found)
        self.moved.emit()

    def step(self, places: int) -> None:
        if self.position is None or not self.selection.detections:
            self.resume()
        else:
            self.go(min(max(self.position + places, 0), len(self.fids) - 1))

    def resume(self) -> None:
        """Go to the box at which the analyst left off, or to the first; while they are being listed, once they are."""
        self._is_awaited = self.loading
        self.go(self.next_undecided(self.position or 0))

    def move_on(self) -> None:
        """Go to the next box that awaits a decision, then to those that were skipped, and at last to none."""
        self.go(self.next_undecided(0 if self.position is None else self.position + 1))

    def next_undecided(self, start: int) -> int | None:
        skipped = range(start if self.filter.status == UNREVIEWED else 0)
        positions = chain(range(start, len(self.fids)), skipped)
        return next((position for position in positions if self.fids[position] not in self._decided), None)

    def is_at(self, detection: Detection) -> bool:
        return self.position is not None and (detection.table, detection.fid) == (DETECTIONS, self.fids[self.position])

    def go_to(self, detection: Detection) -> bool:
        """Take up the queue from a box, if it is in it."""
        listed = detection.table == DETECTIONS and detection.fid in self.fids
        if listed:
            self.go(self.fids.index(detection.fid))
        return listed

    def _load(self) -> None:
        self.loading = True
        self._is_rerank_due = False
        self._reranker.cancel()
        self._background.start(partial(list_boxes, self.review, self.filter, self.ranking, self.tally))

    def _order(self, stop: Event) -> np.ndarray:
        """Return the listed boxes by their rank, and after them those that no longer pass the filter."""
        wanted = replace(self.filter, cut_deg=self.cut_deg)
        ranked = np.array(list_boxes(self.review, wanted, self.ranking, self.tally, stop).fids, np.int64)
        listed = np.array(self.fids, np.int64)
        return np.concatenate([ranked[np.isin(ranked, listed)], listed[~np.isin(listed, ranked)]])

    def _take_order(self, order: np.ndarray) -> None:
        self._is_rerank_due = False
        kept = max(self.page_end, 0 if self.position is None else self.position + 1)
        self.fids[kept:] = order[~np.isin(order, self.fids[:kept])].tolist()
        self.counted.emit()

    def _take_listing(self, listing: Listing) -> None:
        under_way = self.position is not None
        self.tally = listing.tally
        self.cut_deg = listing.cut_deg
        self.fids = listing.fids
        self.page_end = 0
        self.classes |= listing.tally.classes()
        self.loading = False
        self.position = None
        self._decided = set()
        self.listed.emit()
        self.counted.emit()
        if self._is_awaited or (under_way and self.selection.single):
            try:
                self.resume()
            except Refusal as error:
                self.failed.emit(str(error))

    def _fail(self, message: str) -> None:
        self.loading = False
        self.failed.emit(message)

    def _follow(self, edits: list[Edit]) -> None:
        area = self.filter.area()
        for table, before, after in edits:
            if table != DETECTIONS:
                continue
            for row, boxes in ((before, -1), (after, 1)):
                if self.tally and row and row["geom"] and (area is None or area.contains(*centre(row["geom"]))):
                    self.tally.add(row, boxes)
            if after and after["class"]:
                self.classes.add(after["class"])
            if after and after["status"] == UNREVIEWED:
                self._decided.discard(after["fid"])
            elif before:
                self._decided.add(before["fid"])
        self.retry_listing()
        self.counted.emit()
