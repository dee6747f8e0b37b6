"""An audit under way: what its checked cells say of the count so far."""

from __future__ import annotations

import json

import numpy as np

from aqe_plugin.aqe_contract.audit import BASELINE, Interval, estimate_count
from aqe_plugin.aqe_contract.schema import DETECTIONS
from aqe_plugin.review.core.audit_plan import DrawnAudit, boxes_on
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.records import Edit, RunRecord
from aqe_plugin.shapes import Area


class Audit:
    def __init__(self, review: Review, drawn: DrawnAudit) -> None:
        self.request = drawn.request
        self.classes: list[str] = json.loads(drawn.row["classes"])
        self.cells = [from_blob(cell["geom"]) for cell in drawn.cells]
        self._review = review
        self._chances = np.array([cell["chance"] for cell in drawn.cells])
        self._population = drawn.row["population"]
        self._baseline = np.frombuffer(drawn.row["baseline"], BASELINE)
        self._beyond = drawn.beyond
        # By a cell's position: the boxes in it now, and those that were expected and that were certain, by class.
        self._tallies: dict[int, np.ndarray] = {}

    def runs_under(self, position: int) -> list[RunRecord]:
        """Return a run of each raster that a cell lies on, from the one that has most of it."""
        shared = [(part.area.intersection(self.cells[position]).area(), part.run) for part in self.request.parts]
        return [run for area, run in sorted(shared, key=lambda pair: -pair[0]) if area > 0]

    def follow(self, edits: list[Edit]) -> None:
        boxes = [from_blob(row["geom"]) for table, *pair in edits if table == DETECTIONS for row in pair if row]
        for position in list(self._tallies):
            if any(map(self.cells[position].boundingBoxIntersects, boxes)):
                del self._tallies[position]

    def intervals(self, done: int) -> dict[str, Interval | None]:
        """Return each class's count from the first `done` cells, or None while they are too few."""
        tallies = np.array([self._tally(position) for position in range(done)]).reshape(done, 3, len(self.classes))
        found, expected, certain = tallies.transpose(1, 2, 0)
        _, all_expected, all_certain = self._totals(self._baseline) + self._beyond
        intervals: dict[str, Interval | None] = {}
        for label, name in enumerate(self.classes):
            seen = int(all_certain[label] + found[label].sum() - certain[label].sum())
            if done == self._population:
                exact = int(found[label].sum() + self._beyond[label])
                intervals[name] = Interval(exact, exact, exact)
                continue
            errors = found[label] - expected[label]
            everywhere = np.ones(done, bool)
            intervals[name] = estimate_count(
                all_expected[label], errors, self._chances[:done], everywhere, self._population, seen
            )
        return intervals

    def _tally(self, position: int) -> np.ndarray:
        if position not in self._tallies:
            cell = self.cells[position]
            with self._review.read() as tables:
                found, _, _ = self._totals(boxes_on(tables, DETECTIONS, cell, self.classes))
            bounds = cell.boundingBox()
            near = self._baseline[
                (bounds.xMinimum() <= self._baseline["x"]) & (self._baseline["x"] <= bounds.xMaximum())
            ]
            near = near[(bounds.yMinimum() <= near["y"]) & (near["y"] <= bounds.yMaximum())]
            is_inside = np.fromiter(map(Area(cell).contains, near["x"].tolist(), near["y"].tolist()), bool)
            _, expected, certain = self._totals(near[is_inside])
            self._tallies[position] = np.array([found, expected, certain])
        return self._tallies[position]

    def _totals(self, boxes: np.ndarray) -> np.ndarray:
        """Return, for each class, the number of boxes, the objects expected, and the boxes that are certain."""
        weights = (None, boxes["expected"], boxes["expected"] == 1)
        return np.array([np.bincount(boxes["label"], each, len(self.classes)) for each in weights], float)
