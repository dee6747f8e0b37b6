"""The boxes in hand, and the decisions that can be made about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Optional

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS, REJECTED
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.records import Detection, Edit, RunRecord
from aqe_plugin.review.store.tables import Tables

Decision = Callable[[Tables, Detection], Optional[Detection]]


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

    def accept(self) -> None:
        self._decide("accept", decisions.accept)

    def reject(self) -> None:
        self._decide("reject", decisions.reject)

    def turn(self, clockwise_deg: float) -> None:
        def turned(tables: Tables, detection: Detection) -> Detection:
            box = self.review.ground.box(detection.geometry).turned(clockwise_deg)
            return decisions.reshape(tables, self.review, detection, box)

        self._correct("turn", turned)

    def reshape(self, box: Box) -> None:
        self._correct("reshape", lambda tables, detection: decisions.reshape(tables, self.review, detection, box))

    def reclassify(self, name: str) -> None:
        self._correct("change class", lambda tables, box: decisions.reclassify(tables, self.review, box, name), [name])

    def add(self, box: Box, class_name: str, run: RunRecord) -> None:
        with self.review.change("new box") as tables:
            added = decisions.add(tables, self.review, box, class_name, run)
        self.select([added])

    def _correct(self, label: str, correct: Decision, class_names: Sequence[str] = ()) -> None:
        """Correcting a rejected box takes it back, which is meant only where it is the one box in hand."""
        is_bulk = len(self.detections) > 1

        def decide(tables: Tables, detection: Detection) -> Detection | None:
            return detection if is_bulk and detection.status == REJECTED else correct(tables, detection)

        self._decide(label, decide, class_names)

    def _decide(self, label: str, decide: Decision, class_names: Sequence[str] = ()) -> None:
        with self.review.change(label) as tables:
            if self.detections:
                decisions.introduce(tables, class_names)
            # Read again, as QGIS's own tools or another program may have changed a box since it was selected.
            rows = [(old.table, tables.row(old.table, old.fid)) for old in self.detections]
            decided = [decide(tables, Detection(table, row)) for table, row in rows if row]
        self.select([detection for detection in decided if detection])

    def _follow(self, edits: list[Edit]) -> None:
        latest = {(table, before["fid"]): after for table, before, after in edits if before}
        if any((old.table, old.fid) in latest for old in self.detections):
            rows = [(old.table, latest.get((old.table, old.fid), old.row)) for old in self.detections]
            self.select([Detection(table, row) for table, row in rows if row])


def boxes_of(edits: list[Edit]) -> list[Detection]:
    """Return the boxes that some edits left behind, each once."""
    rows = {(edit.table, edit.row["fid"]): edit.after for edit in edits}
    return [Detection(table, row) for (table, _), row in rows.items() if row and table in (DETECTIONS, CANDIDATES)]
