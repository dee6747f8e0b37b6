"""The boxes in hand, and the decisions that can be made about them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Optional

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS, REJECTED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.ground import Box, Front
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.records import Detection, Edit, RunRecord
from aqe_plugin.review.store.tables import Tables

Decision = Callable[[Tables, Detection], Optional[Detection]]

MOST_IN_HAND = 20_000


class Selection(QObject):
    changed = pyqtSignal()

    def __init__(self, review: Review) -> None:
        super().__init__()
        self.review = review
        self.detections: list[Detection] = []
        review.changed.connect(self._follow)
        review.reloaded.connect(self.clear)

    @property
    def single(self) -> Detection | None:
        return self.detections[0] if len(self.detections) == 1 else None

    def read(self, fids: Sequence[int]) -> list[Detection]:
        """Return boxes to take in hand."""
        if len(fids) > MOST_IN_HAND:
            raise Refusal(
                f"That is {len(fids):,} boxes, and one decision takes {MOST_IN_HAND:,} at most. Select fewer."
            )
        return self.review.detections(fids) if fids else []

    def select(self, detections: list[Detection]) -> None:
        self.detections = detections
        self.changed.emit()

    def clear(self) -> None:
        self.select([])

    def pick(self, point: QgsPointXY, reach: float, with_candidates: bool) -> None:
        """Select the box under a point, or within `reach` CRS units of it: of several, the smallest that stands."""
        spot = QgsGeometry.fromPointXY(point)
        bounds = QgsRectangle(point, point).buffered(reach)
        searched = [DETECTIONS, CANDIDATES] if with_candidates else [DETECTIONS]
        with self.review.read() as tables:
            nearby = [Detection(table, row) for table in searched for row in tables.near(table, bounds)]
        hits = [detection for detection in nearby if detection.geometry.distance(spot) <= reach]
        hits.sort(key=lambda hit: (hit.geometry.distance(spot), hit.status == REJECTED, hit.geometry.area()))
        self.select(hits[:1])

    def accept(self, classes: Mapping[int, str] | None = None) -> None:
        """`classes` gives, by fid, another class to accept a box as."""
        names = classes or {}

        def accepted(tables: Tables, detection: Detection) -> Detection:
            if detection.fid in names:
                detection = decisions.reclassify(tables, self.review, detection, names[detection.fid])
            return decisions.accept(tables, detection)

        self._decide("accept", accepted, set(names.values()))

    def reject(self) -> None:
        self._decide("reject", decisions.reject)

    def turn(self, clockwise_deg: float) -> None:
        def turned(tables: Tables, detection: Detection) -> Detection:
            box = self.review.box(detection).turned(clockwise_deg)
            return decisions.reshape(tables, self.review, detection, box)

        self._correct("turn", turned)

    def turn_front(self, clockwise_deg: float) -> None:
        """Put the front at another side. A box without one gets it at an end or, by a quarter turn, at a side."""
        if not self.review.ground.crs.isValid():
            raise Refusal("A picture without a CRS has no north, so its boxes have no headings.")
        if self.detections and all(self.review.is_round(each.class_name) for each in self.detections):
            raise Refusal("A round object has no front.")

        def faced(tables: Tables, detection: Detection) -> Detection:
            box = self.review.box(detection)
            turn_deg = clockwise_deg if box.front is Front.AHEAD else clockwise_deg % 180
            return decisions.face(tables, self.review, detection, box.facing(box.azimuth_deg + turn_deg, Front.AHEAD))

        self._correct("heading", faced)

    def reshape(self, box: Box) -> None:
        self._correct("reshape", lambda tables, detection: decisions.reshape(tables, self.review, detection, box))

    def reclassify(self, name: str) -> None:
        self._correct("change class", lambda tables, box: decisions.reclassify(tables, self.review, box, name), [name])

    def add(self, box: Box, class_name: str, run: RunRecord) -> None:
        with self.review.change("new box") as tables:
            added = decisions.add(tables, self.review, box, class_name, run)
        self.select([added])

    def _correct(self, label: str, correct: Decision, class_names: Collection[str] = ()) -> None:
        """Correcting a rejected box takes it back, which is meant only where it is the one box in hand."""
        is_bulk = len(self.detections) > 1

        def decide(tables: Tables, detection: Detection) -> Detection | None:
            return detection if is_bulk and detection.status == REJECTED else correct(tables, detection)

        self._decide(label, decide, class_names)

    def _decide(self, label: str, decide: Decision, class_names: Collection[str] = ()) -> None:
        in_hand = self.detections

        def work(tables: Tables) -> list[Detection | None]:
            if in_hand:
                decisions.introduce(tables, class_names)
            # Read again, as QGIS's own tools or another program may have changed a box since it was selected.
            rows = [(old.table, tables.row(old.table, old.fid)) for old in in_hand]
            return [decide(tables, Detection(table, row)) for table, row in rows if row]

        self.select(list(filter(None, self.review.change_rows(label, len(in_hand), work))))

    def _follow(self, edits: list[Edit]) -> None:
        touched = {edit.row["fid"] for edit in edits if edit.table in (DETECTIONS, CANDIDATES)}
        if any(old.fid in touched for old in self.detections):
            latest = {box.fid: box for box in boxes_of(edits)}
            standing = (old for old in self.detections if old.fid in latest or old.fid not in touched)
            self.select([latest.get(old.fid, old) for old in standing])


def boxes_of(edits: list[Edit]) -> list[Detection]:
    """Return the boxes that some edits left behind, each once."""
    rows = {(edit.table, edit.row["fid"]): edit.after for edit in edits}
    return [Detection(table, row) for (table, _), row in rows.items() if row and table in (DETECTIONS, CANDIDATES)]
