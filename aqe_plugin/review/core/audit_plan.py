"""Beginning an audit: the ground that it speaks for, its baseline, and its cells."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from threading import Event
from typing import NamedTuple

import numpy as np
from qgis.core import QgsGeometry, QgsRectangle

from aqe_plugin.aqe_contract.audit import BASELINE, CELL_PX, draw_cells
from aqe_plugin.aqe_contract.classes import class_key, listed_classes
from aqe_plugin.aqe_contract.schema import CANDIDATES, CHECKED_AREAS, DETECTIONS
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.sweep_plan import COVERED_SHARE, SweepPlan, checked_for, searched_part
from aqe_plugin.review.store import audits
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import Tables
from aqe_plugin.shapes import Area, polygons, union

_SMALL_SHARE = 0.05


class AuditRequest(NamedTuple):
    """`parts` is the ground to audit, raster by raster. Unless `afresh`, an audit of the same is taken up again."""

    parts: list[SweepPlan]
    classes: frozenset[str]
    afresh: bool = False


class DrawnAudit(NamedTuple):
    """A row of `audits`, which has no `fid` until it is stored, and its rows of `audit_cells`.

    `beyond` counts, class by class, the boxes on the ground asked for that was checked before the audit began.
    """

    request: AuditRequest
    row: Row
    cells: list[Row]
    beyond: np.ndarray
    checked_for: dict[int, set[str]]


def prepare_audit(review: Review, request: AuditRequest, stop: Event) -> DrawnAudit:
    """Find the audit to go on with, or draw a new one. Nothing is written yet."""
    with review.read(stop) as tables:
        searched = union(_searched(review, tables, part) for part in request.parts)
        if searched.area() <= 0:
            raise Refusal("No model has searched all of this ground for those classes. Detect there first.")
        checked = _checked(tables, searched.boundingBox(), request.classes)
        unchecked = _without(searched, checked)
        earlier = [] if request.afresh else audits.read_audits(tables)
        for row in reversed(earlier):
            if _is_same_audit(row, request.classes, unchecked, checked):
                cells = audits.read_cells(tables, row)
                shapes = (from_blob(cell["geom"]) for cell in cells)
                done = {position: checked_for(tables, shape) for position, shape in enumerate(shapes)}
                # One in which nothing is checked yet gains from the decisions made since.
                if done[0]:
                    return DrawnAudit(request, row, cells, _beyond(tables, row, searched), done)
                break
        row, cells = _draw(review, tables, request, unchecked, stop)
        return DrawnAudit(request, row, cells, _beyond(tables, row, searched), {})


def boxes_on(tables: Tables, table: str, ground: QgsGeometry, classes: list[str]) -> np.ndarray:
    """Return, as a baseline, the boxes that are centred on this ground and not rejected."""
    if ground.isEmpty():
        return np.zeros(0, BASELINE)
    area = Area(ground)
    boxes = audits.expected_boxes(tables, table, ground.boundingBox(), classes)
    return np.array([box for box in boxes if area.contains(*box[:2])], BASELINE)


def _searched(review: Review, tables: Tables, part: SweepPlan) -> QgsGeometry:
    reading = tables.checked_classes
    keys = {class_key(name) for name in reading.of(None, part.run.number) if review.is_model_class(name)}
    is_searched = reading.was_searched(part.run.number) and keys.issuperset(map(class_key, part.classes or ()))
    return searched_part(review, tables, part) if is_searched else QgsGeometry()


def _checked(tables: Tables, bounds: QgsRectangle, classes: frozenset[str]) -> QgsGeometry:
    keys = set(map(class_key, classes))
    areas = tables.near(CHECKED_AREAS, bounds)
    return union(from_blob(area["geom"]) for area in areas if keys.issubset(map(class_key, tables.classes_of(area))))


def _without(ground: QgsGeometry, other: QgsGeometry) -> QgsGeometry:
    return ground if other.isEmpty() else QgsGeometry.collectGeometry(polygons(ground.difference(other)))


def _is_same_audit(row: Row, classes: frozenset[str], unchecked: QgsGeometry, checked: QgsGeometry) -> bool:
    if row["classes"] != listed_classes(classes):
        return False
    left = _without(from_blob(row["geom"]), checked)
    return left.intersection(unchecked).area() >= COVERED_SHARE * max(left.area(), unchecked.area())


def _beyond(tables: Tables, row: Row, searched: QgsGeometry) -> np.ndarray:
    classes = json.loads(row["classes"])
    boxes = boxes_on(tables, DETECTIONS, _without(searched, from_blob(row["geom"])), classes)
    return np.bincount(boxes["label"], minlength=len(classes))


def _draw(
    review: Review, tables: Tables, request: AuditRequest, ground: QgsGeometry, stop: Event
) -> tuple[Row, list[Row]]:
    blocks = []
    if ground.area() > 0:
        grid = _Grid(review, ground, request.parts[0].cell_size)
        blocks = list(grid.cover(ground, range(grid.columns), range(grid.rows), stop))
    if not blocks:
        raise Refusal("All of this ground has been checked, so its count is exact.")
    numbers, shares = map(np.concatenate, zip(*blocks))
    order = np.argsort(numbers)
    numbers = numbers[order]

    listed = listed_classes(request.classes)
    baseline = np.concatenate(
        [boxes_on(tables, table, ground, json.loads(listed)) for table in (DETECTIONS, CANDIDATES)]
    )
    number_of_box = grid.number_at(baseline["x"], baseline["y"])
    in_cells = np.isin(number_of_box, numbers)
    cell_of_box = np.searchsorted(numbers, number_of_box[in_cells])
    draw = draw_cells(shares[order], cell_of_box, baseline["expected"][in_cells], np.random.default_rng())

    area = Area(ground)
    shapes = (area.clip(grid.cell(number)) for number in numbers[draw.cells].tolist())
    cells = [
        {"geom": review.blob(_as_multipolygon(shape)), "position": position, "chance": chance}
        for position, (shape, chance) in enumerate(zip(shapes, draw.chances.tolist()), 1)
    ]
    row = {"classes": listed, "baseline": baseline.tobytes(), "population": len(numbers)}
    return row | {"geom": review.blob(_as_multipolygon(ground))}, cells


def _as_multipolygon(shape: QgsGeometry) -> QgsGeometry:
    return QgsGeometry.collectGeometry(polygons(shape))


class _Grid:
    """Even cells over some ground's bounds, numbered row by row from the south-west."""

    def __init__(self, review: Review, ground: QgsGeometry, cell_size: float) -> None:
        bounds = ground.boundingBox()
        frame = review.ground.frame(Box.at(bounds.center()))
        self.columns = max(1, round(bounds.width() * math.hypot(frame.x_right, frame.x_ahead) / cell_size))
        self.rows = max(1, round(bounds.height() * math.hypot(frame.y_right, frame.y_ahead) / cell_size))
        self._west = bounds.xMinimum()
        self._south = bounds.yMinimum()
        self._width = bounds.width() / self.columns
        self._height = bounds.height() / self.rows

    def number_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        column = np.clip((x - self._west) // self._width, 0, self.columns - 1)
        row = np.clip((y - self._south) // self._height, 0, self.rows - 1)
        return row.astype(np.int64) * self.columns + column.astype(np.int64)

    def cell(self, number: int) -> QgsGeometry:
        row, column = divmod(number, self.columns)
        return self._block(range(column, column + 1), range(row, row + 1))

    def cover(
        self, ground: QgsGeometry, columns: range, rows: range, stop: Event
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the numbers of a block's cells that lie on the ground, and the share of each that does.

        Blocks are halved until they are wholly on or off it, so only the cells along its edge cost time.
        """
        block = self._block(columns, rows)
        part = _as_multipolygon(ground.intersection(block))
        share = part.area() / block.area()
        cells = len(columns) * len(rows)
        if share <= 0 or stop.is_set():
            return
        if cells == 1 and share < _SMALL_SHARE and part.buffer(-self._height / CELL_PX, 1).isEmpty():
            return  # a sliver, two pixels wide at most
        if cells == 1 or (1 - share) * cells < _SMALL_SHARE:
            numbers = np.add.outer(np.array(rows, np.int64) * self.columns, columns).ravel()
            yield numbers, np.full(cells, share)
        elif len(columns) > len(rows):
            for half in _halves(columns):
                yield from self.cover(part, half, rows, stop)
        else:
            for half in _halves(rows):
                yield from self.cover(part, columns, half, stop)

    def _block(self, columns: range, rows: range) -> QgsGeometry:
        west, east = (self._west + column * self._width for column in (columns.start, columns.stop))
        south, north = (self._south + row * self._height for row in (rows.start, rows.stop))
        return QgsGeometry.fromRect(QgsRectangle(west, south, east, north))


def _halves(numbers: range) -> tuple[range, range]:
    return numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
