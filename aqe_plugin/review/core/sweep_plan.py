"""The cells of a sweep, and the classes that they are checked for.

Checked ground without a box is background in training, so a sweep covers only what the analyst can really have seen.
"""

from __future__ import annotations

import math
from threading import Event
from typing import NamedTuple

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle

from aqe_plugin.aqe_contract.classes import class_key, listed_classes
from aqe_plugin.aqe_contract.schema import CHECKED_AREAS, NOT_DETECTED, UNSEARCHED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.records import RunRecord
from aqe_plugin.review.store.tables import Tables
from aqe_plugin.shapes import Area, polygons, union

MOST_CELLS = 50_000
# Slivers between cells of different sweeps do not make a cell unchecked.
COVERED_SHARE = 0.999


class SweepPlan(NamedTuple):
    """`cell_size` is in metres, or pixels where there is no CRS. `classes` is None where none is ticked.

    With `spots`, only the cells that hold one of them are swept.
    """

    area: QgsGeometry
    cell_size: float
    classes: frozenset[str] | None
    run: RunRecord
    spots: QgsGeometry | None = None


class Survey(NamedTuple):
    """`checked_for` holds, by a cell's position, the keys of the classes that it is already checked for."""

    plan: SweepPlan
    classes: frozenset[str]
    cells: list[QgsGeometry]
    checked_for: dict[int, set[str]]


def survey(review: Review, plan: SweepPlan, stop: Event) -> Survey:
    with review.read(stop) as tables:
        cells = lay_cells(review, plan._replace(area=searched_part(review, tables, plan)))
        if not cells:
            raise Refusal("None of that area was searched. Detect there first, or choose another area.")
        checked = {}
        for position, cell in enumerate(cells):
            if stop.is_set():
                break
            if keys := checked_for(tables, cell):
                checked[position] = keys
        return Survey(plan, classes_seen(tables, plan), cells, checked)


def classes_seen(tables: Tables, plan: SweepPlan) -> frozenset[str]:
    """Return the ticked classes or, with none ticked, those that were searched for and those that the analyst labels.

    A known class that a box was only changed to does not count: nothing shows that the analyst looks for its like.
    """
    reading = tables.checked_classes
    wanted = plan.classes or reading.of(None, plan.run.number).union(queries.drawn_classes(tables))
    # As training will read the list, so that the analyst is asked for exactly what is recorded.
    return reading.of(listed_classes(wanted), plan.run.number)


def lay_cells(review: Review, plan: SweepPlan) -> list[QgsGeometry]:
    """Cut the area into even cells, from its top-left corner, each row running back along the one before."""
    if plan.area.isEmpty():
        return []
    bounds = plan.area.boundingBox()
    frame = review.ground.frame(Box.at(bounds.center()))
    width = bounds.width() * math.hypot(frame.x_right, frame.x_ahead)
    height = bounds.height() * math.hypot(frame.y_right, frame.y_ahead)
    columns = max(1, round(width / plan.cell_size))
    rows = max(1, round(height / plan.cell_size))
    if columns * rows > MOST_CELLS:
        raise Refusal(f"That makes {columns * rows:,} cells, and {MOST_CELLS:,} is the most. Sweep a smaller area.")

    def corner(column: int, row: int) -> QgsPointXY:
        x = bounds.xMinimum() + bounds.width() * column / columns
        y = bounds.yMaximum() - bounds.height() * row / rows
        return QgsPointXY(x, y)

    area = Area(plan.area)
    cells = (
        area.clip(QgsGeometry.fromRect(QgsRectangle(corner(column, row), corner(column + 1, row + 1))))
        for row in range(rows)
        for column in (reversed(range(columns)) if row % 2 else range(columns))
    )
    return [cell for cell in cells if not cell.isEmpty() and (plan.spots is None or cell.intersects(plan.spots))]


def checked_for(tables: Tables, cell: QgsGeometry) -> set[str]:
    """Return the keys of the classes for which all of a cell is checked."""
    areas = tables.near(CHECKED_AREAS, cell.boundingBox())
    keys_by_area = [set(map(class_key, tables.classes_of(area))) for area in areas]
    # Classes that were checked together need testing only once.
    groups: dict[tuple[int, ...], set[str]] = {}
    for key in set().union(*keys_by_area):
        indices = tuple(index for index, keys in enumerate(keys_by_area) if key in keys)
        groups.setdefault(indices, set()).add(key)
    checked: set[str] = set()
    for indices, keys in groups.items():
        covered = union(from_blob(areas[index]["geom"]) for index in indices).intersection(cell)
        if covered.area() >= COVERED_SHARE * cell.area():
            checked |= keys
    return checked


def searched_part(review: Review, tables: Tables, plan: SweepPlan) -> QgsGeometry:
    """Where no model has looked at the raster at all, the analyst labels it unaided, and all of it can be swept."""
    gaps = [gap for run in review.runs_of_source(plan.run) for gap in tables.rows(UNSEARCHED, run=run.number)]
    if not tables.checked_classes.was_searched(plan.run.number):
        gaps = [gap for gap in gaps if gap["reason"] != NOT_DETECTED]
    if not gaps:
        return plan.area
    # QGIS and the engine do not put a raster's edge in exactly the same place, which would leave slivers along it.
    frame = review.ground.frame(Box.at(plan.area.boundingBox().center()))
    pixel = frame.square(review.pixel_size(plan.run)).width()
    unsearched = union(from_blob(gap["geom"]) for gap in gaps).buffer(pixel, 1)
    return QgsGeometry.collectGeometry(polygons(plan.area.difference(unsearched)))
