"""The boxes to look at, in order, and the analyst's place among them."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from threading import Event
from typing import Any, NamedTuple

from qgis.core import QgsGeometry
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.area import Area
from aqe_plugin.review.core.background import Background
from aqe_plugin.review.core.geopackage import near
from aqe_plugin.review.core.records import DETECTIONS, UNREVIEWED, Detection
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.core.tables import Edit
from aqe_plugin.review.core.tally import Tally


@dataclass(frozen=True)
class Filter:
    """None means any class, status or place; for `cut_deg`, the least σ, it means the doubtful fifth."""

    by_score: bool = False
    class_name: str | None = None
    status: str | None = UNREVIEWED
    area_wkt: str | None = None
    cut_deg: float | None = None


class Listing(NamedTuple):
    tally: Tally
    cut_deg: float
    fids: list[int]


def list_boxes(review: Review, wanted: Filter, tally: Tally | None, stop: Event) -> Listing:
    """List the boxes that pass a filter, and count those in its area unless `tally` has done so."""
    values: list[Any] = []
    with review.read(stop) as tables:
        where = "geom IS NOT NULL"
        if wanted.area_wkt:
            area = Area(QgsGeometry.fromWkt(wanted.area_wkt))
            tables.database.create_function("in_area", 1, area.holds)
            nearby, bounds = near(DETECTIONS, area.geometry.boundingBox())
            where, values = f"{nearby} AND in_area(geom)", list(bounds)
        tally = tally or Tally(review, tables, where, values)
        cut_deg = wanted.cut_deg
        if cut_deg is None:
            cut_deg = 0.0 if wanted.by_score else tally.doubtful_cut_deg(wanted.class_name)

        round_classes = sorted(review.round_classes)
        sigma = f"CASE WHEN class IN ({', '.join('?' * len(round_classes))}) THEN NULL ELSE angle_sigma_deg END"
        conditions = {"sigma >= ?": cut_deg or None, "class = ?": wanted.class_name, "status = ?": wanted.status}
        chosen = {condition: value for condition, value in conditions.items() if value is not None}
        order = "score IS NULL, score" if wanted.by_score else "sigma DESC"
        where = " AND ".join([*chosen, where])
        ordered = f"SELECT fid, {sigma} AS sigma FROM detections WHERE {where} ORDER BY {order}, fid"  # nosec B608
        # As one value, since each row fetched would take Python's lock from the window.
        (fids,) = tables.database.execute(
            f"SELECT coalesce(group_concat(fid), '') FROM ({ordered})",  # nosec B608
            [*round_classes, *chosen.values(), *values],
        ).fetchone()
        return Listing(tally, cut_deg, json.loads(f"[{fids}]"))


class Queue(QObject):
    """A decided box keeps its place until the filter changes, so that one can step back to it."""

    listed = pyqtSignal()
    counted = pyqtSignal()
    moved = pyqtSignal()
    failed = pyqtSignal(str)

    def __init__(self, selection: Selection, wanted: Filter) -> None:
        super().__init__()
        self.selection, self.review = selection, selection.review
        self.filter = wanted
        self.tally: Tally | None = None
        self.cut_deg = 0.0
        self.fids: list[int] = []
        self.position: int | None = None
        self.classes: set[str] = set()
        self.loading = False
        self._decided: set[int] = set()
        self._is_awaited = False
        self._background = Background()
        self._background.finished.connect(self._take_listing)
        self._background.failed.connect(self._fail)
        # A reader would hold up the write, and its counts would be stale after it.
        self.review.about_to_write.connect(self._background.cancel)
        self.review.changed.connect(self._follow)
        self.review.merged.connect(self.recount)
        self._load()

    def close(self) -> None:
        self._background.cancel()

    def refilter(self, **changes: Any) -> None:
        if "area_wkt" in changes:
            self.tally = None
        self.filter = replace(self.filter, **changes)
        self._load()

    def recount(self) -> None:
        self.tally = None
        self._load()

    def retry_listing(self) -> None:
        """Go on with a listing that a write broke off."""
        if self.loading and not self._background.busy:
            self._load()

    def go(self, position: int | None) -> None:
        found = [] if position is None else self.review.detections([self.fids[position]])
        self.position = position
        self.selection.select(found)
        self.moved.emit()

    def step(self, places: int) -> None:
        if self.position is None or not self.selection.detections:
            self.take_up()
        else:
            self.go(min(max(self.position + places, 0), len(self.fids) - 1))

    def take_up(self) -> None:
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
        self._background.start(partial(list_boxes, self.review, self.filter, self.tally))

    def _take_listing(self, listing: Listing) -> None:
        under_way = self.position is not None
        self.tally, self.cut_deg, self.fids = listing
        self.classes |= listing.tally.classes()
        self.loading, self.position, self._decided = False, None, set()
        self.listed.emit()
        self.counted.emit()
        if self._is_awaited or (under_way and self.selection.single):
            try:
                self.take_up()
            except Refusal as error:
                self.failed.emit(str(error))

    def _fail(self, message: str) -> None:
        self.loading = False
        self.failed.emit(message)

    def _follow(self, edits: list[Edit]) -> None:
        area = Area(QgsGeometry.fromWkt(self.filter.area_wkt)) if self.filter.area_wkt else None
        for table, before, after in edits:
            if table != DETECTIONS:
                continue
            for row, boxes in ((before, -1), (after, 1)):
                if self.tally and row and row["geom"] and (area is None or area.holds(row["geom"])):
                    self.tally.add(row, boxes)
            if after and after["class"]:
                self.classes.add(after["class"])
            if after and after["status"] == UNREVIEWED:
                self._decided.discard(after["fid"])
            elif before:
                self._decided.add(before["fid"])
        self.retry_listing()
        self.counted.emit()
