"""Going through an area cell by cell, to find what the model missed and to mark the ground as checked."""

from __future__ import annotations

import math
from functools import partial
from itertools import chain
from threading import Event
from typing import NamedTuple

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.area import Area
from aqe_plugin.review.core.background import Background
from aqe_plugin.review.core.geopackage import from_blob
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.records import CANDIDATES, CHECKED_AREAS, DETECTIONS, Detection, Run, checked_classes
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.core.tables import Edit, Tables

MOST_CELLS = 50_000
# Slivers between cells of different sweeps do not make a cell unchecked.
COVERED_SHARE = 0.999


class Plan(NamedTuple):
    """`cell_size` is in metres, or pixels where there is no CRS. `classes` is None for all.

    With `spots`, only the cells that hold one of them are swept.
    """

    area: QgsGeometry
    cell_size: float
    classes: frozenset[str] | None
    run: Run
    spots: QgsGeometry | None = None


def lay_cells(review: Review, plan: Plan) -> list[QgsGeometry]:
    """Cut the area into even cells, from its top-left corner, each row running back along the one before."""
    bounds, area = plan.area.boundingBox(), Area(plan.area)
    frame = review.ground.frame(Box.at(bounds.center()))
    width = bounds.width() * math.hypot(frame.x_right, frame.x_ahead)
    height = bounds.height() * math.hypot(frame.y_right, frame.y_ahead)
    columns, rows = (max(1, round(side / plan.cell_size)) for side in (width, height))
    if columns * rows > MOST_CELLS:
        raise Refusal(f"That makes {columns * rows:,} cells, and {MOST_CELLS:,} is the most. Sweep a smaller area.")

    def corner(column: int, row: int) -> QgsPointXY:
        x = bounds.xMinimum() + bounds.width() * column / columns
        return QgsPointXY(x, bounds.yMaximum() - bounds.height() * row / rows)

    cells = (
        area.clip(QgsGeometry.fromRect(QgsRectangle(corner(column, row), corner(column + 1, row + 1))))
        for row in range(rows)
        for column in range(columns)[:: -1 if row % 2 else 1]
    )
    return [cell for cell in cells if not cell.isEmpty() and (plan.spots is None or cell.intersects(plan.spots))]


def is_checked(tables: Tables, cell: QgsGeometry, classes: frozenset[str] | None) -> bool:
    rows = tables.near(CHECKED_AREAS, cell.boundingBox())
    areas = [(from_blob(row["geom"]), checked_classes(row)) for row in rows]
    # Classes that were checked together need testing only once.
    names = [None] if classes is None else classes
    groups = {tuple(listed is None or name in listed for _, listed in areas) for name in names}
    for group in groups:
        covering = [geometry for (geometry, _), counts in zip(areas, group) if counts]
        if not covering or QgsGeometry.unaryUnion(covering).intersection(cell).area() < COVERED_SHARE * cell.area():
            return False
    return True


def _survey(review: Review, plan: Plan, stop: Event) -> tuple[Plan, list[QgsGeometry], set[int]]:
    cells = lay_cells(review, plan)
    with review.read(stop) as tables:
        checked = {i for i, cell in enumerate(cells) if not stop.is_set() and is_checked(tables, cell, plan.classes)}
    return plan, cells, checked


class Sweep(QObject):
    moved = pyqtSignal()
    counted = pyqtSignal()
    failed = pyqtSignal(str)

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self.selection, self.review = selection, selection.review
        self.plan: Plan | None = None
        self.cells: list[QgsGeometry] = []
        self.checked: set[int] = set()
        self.position: int | None = None
        self._bounds: list[QgsRectangle] = []
        self._background = Background()
        self._background.finished.connect(self._begin)
        self._background.failed.connect(self.failed)
        self.review.about_to_write.connect(self._background.cancel)
        self.review.changed.connect(self._follow)

    @property
    def cell(self) -> QgsGeometry | None:
        return None if self.position is None else self.cells[self.position]

    @property
    def offers_candidates(self) -> bool:
        """A sweep for a class that no model knows has none, and the others' would only be in the way."""
        if self.plan is None or self.position is None:
            return False
        return self.plan.classes is None or not self.plan.classes.isdisjoint(self.review.model_classes)

    def start(self, plan: Plan) -> None:
        """Begin at the first cell that is not yet checked, which also resumes an earlier sweep."""
        if plan.area.area() <= 0:
            raise Refusal("That area lies outside the raster. Choose one that overlaps it.")
        self._background.start(partial(_survey, self.review, plan))

    def close(self) -> None:
        self._background.cancel()

    def stop(self) -> None:
        self.close()
        self.plan, self.cells, self._bounds, self.checked = None, [], [], set()
        self.go(None)

    def go(self, position: int | None) -> None:
        self.position = position
        self.selection.select(self.undecided(CANDIDATES)[:1])
        self.moved.emit()
        self.counted.emit()

    def step(self, places: int) -> None:
        if self.cells:
            self.go(0 if self.position is None else min(max(self.position + places, 0), len(self.cells) - 1))

    def undecided(self, table: str) -> list[Detection]:
        """Return the cell's unreviewed detections or candidates, the likeliest first."""
        if self.plan is None or self.cell is None:
            return []
        with self.review.read() as tables:
            found = decisions.undecided(tables, table, self.cell, self.plan.classes)
        return sorted(found, key=_rank)

    def step_box(self, places: int) -> None:
        """Select the next or previous undecided box of the cell: candidates first, then detections."""
        if boxes := self.undecided(CANDIDATES) + self.undecided(DETECTIONS):
            current = self.selection.single
            self.selection.select([boxes[(boxes.index(current) + places) % len(boxes) if current in boxes else 0]])

    def move_on(self, decided: Detection) -> None:
        """Select the box that follows one just decided, among the cell's candidates or its detections."""
        self.selection.select([box for box in self.undecided(decided.table) if _rank(box) > _rank(decided)][:1])

    def check(self) -> None:
        """Mark the cell as fully checked, and go to the next that is not."""
        if self.plan is None or self.position is None:
            return
        if self.position not in self.checked or self.undecided(DETECTIONS):
            with self.review.change("check cell") as tables:
                decisions.check(tables, self.review, self.cell, self.plan.classes, self.plan.run)
        self._go_to_unchecked(self.position)

    def return_to(self, edits: list[Edit]) -> None:
        """Go to the cell in which something was undone or redone."""
        rows = (after or before for table, before, after in edits if table != CHECKED_AREAS or not (before and after))
        spots = [from_blob(row["geom"]).pointOnSurface() for row in rows if row]
        for position in self._meeting(spots[0].boundingBox()) if spots else []:
            if position != self.position and self.cells[position].intersects(spots[0]):
                self.go(position)

    def _begin(self, survey: tuple[Plan, list[QgsGeometry], set[int]]) -> None:
        self.plan, self.cells, self.checked = survey
        self._bounds = [cell.boundingBox() for cell in self.cells]
        self._go_to_unchecked(0)

    def _go_to_unchecked(self, start: int) -> None:
        positions = chain(range(start, len(self.cells)), range(start))
        self.go(next((position for position in positions if position not in self.checked), None))

    def _meeting(self, bounds: QgsRectangle) -> list[int]:
        return [position for position, cell in enumerate(self._bounds) if cell.intersects(bounds)]

    def _follow(self, edits: list[Edit]) -> None:
        rows = [row for table, *pair in edits if table == CHECKED_AREAS for row in pair if row]
        if self.plan and rows:
            touched = QgsGeometry.collectGeometry([from_blob(row["geom"]) for row in rows]).boundingBox()
            with self.review.read() as tables:
                for position in self._meeting(touched):
                    checked = is_checked(tables, self.cells[position], self.plan.classes)
                    (self.checked.add if checked else self.checked.discard)(position)
        self.counted.emit()


def _rank(detection: Detection) -> tuple[float, int]:
    return -(detection.row["score"] or 0), detection.fid
