"""What each of the analyst's decisions does to the rows of a review."""

from __future__ import annotations

from collections.abc import Iterable

from qgis.core import QgsGeometry

from aqe_plugin.aqe_contract.classes import class_key, listed_classes
from aqe_plugin.aqe_contract.schema import (
    ACCEPTED,
    ADDED,
    BOX_COLUMNS,
    CANDIDATES,
    CHECKED_AREAS,
    CORRECTED,
    DETECTIONS,
    REJECTED,
    UNREVIEWED,
)
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.geopackage import centre
from aqe_plugin.review.store.records import Detection, Row, RunRecord
from aqe_plugin.review.store.tables import Tables
from aqe_plugin.shapes import Area, polygons


def accept(tables: Tables, detection: Detection) -> Detection:
    """Keep a box. One that was corrected or drawn goes on saying so."""
    if detection.is_drawn:
        return _set(tables, detection, {"status": ADDED})
    corrected = detection.status != UNREVIEWED and tables.has_original(detection.fid)
    return _set(tables, detection, {"status": CORRECTED if corrected else ACCEPTED})


def reject(tables: Tables, detection: Detection) -> Detection | None:
    """Mark a model's box as false. A drawn box says nothing about the model, so it is removed."""
    if detection.is_drawn:
        tables.delete(DETECTIONS, detection.row)
        return None
    return _set(tables, detection, {"status": REJECTED})


def reshape(tables: Tables, review: Review, detection: Detection, box: Box) -> Detection:
    shape = {"geom": review.blob(review.ground.polygon(box))}
    measures = review.measures(box, detection.class_name, review.run_of(detection.row))
    return _correct(tables, detection, shape | measures)


def face(tables: Tables, review: Review, detection: Detection, box: Box) -> Detection:
    """Give a box the front of `box`, which is the same rectangle."""
    measures = review.measures(box, detection.class_name, review.run_of(detection.row))
    if measures["heading_deg"] == detection.row.get("heading_deg"):
        return detection
    return _correct(tables, detection, measures)


def reclassify(tables: Tables, review: Review, detection: Detection, class_name: str) -> Detection:
    """Call `introduce` first."""
    class_name = review.spelling(class_name)
    if class_name == review.spelling(detection.class_name):
        return detection
    measures = review.measures(review.box(detection), class_name, review.run_of(detection.row))
    return _correct(tables, detection, {"class": class_name} | measures)


def add(tables: Tables, review: Review, box: Box, class_name: str, run: RunRecord) -> Detection:
    introduce(tables, [class_name])
    return tables.insert_box(DETECTIONS, drawn(review, box, class_name, run))


def drawn(review: Review, box: Box, class_name: str, run: RunRecord) -> Row:
    """Return the fields of a box that the analyst drew."""
    values = {
        "geom": review.blob(review.ground.polygon(box)),
        "class": review.spelling(class_name),
        "status": ADDED,
        "run": run.number,
    }
    return dict.fromkeys(BOX_COLUMNS) | values | review.measures(box, class_name, run)


def check(tables: Tables, review: Review, ground: QgsGeometry, classes: frozenset[str], run: RunRecord) -> None:
    """Record that every object of `classes` on this ground is labelled, which accepts the boxes left standing."""
    for detection in undecided(tables, DETECTIONS, ground, classes):
        accept(tables, detection)
    for polygon in polygons(ground):
        area = {"geom": review.blob(polygon), "classes": listed_classes(classes), "run": run.number}
        tables.insert(CHECKED_AREAS, area)


def undecided(tables: Tables, table: str, ground: QgsGeometry, classes: frozenset[str]) -> list[Detection]:
    """Return the unreviewed boxes of `classes` that are centred on this ground."""
    area = Area(ground)
    keys = set(map(class_key, classes))
    nearby = [Detection(table, row) for row in tables.near(table, ground.boundingBox()) if row["status"] == UNREVIEWED]
    return [box for box in nearby if class_key(box.class_name) in keys and area.contains(*centre(box.row["geom"]))]


def introduce(tables: Tables, class_names: Iterable[str]) -> None:
    """Prepare for boxes of these classes. Nobody has looked for a new one on the ground that is checked so far."""
    if any(tables.rows(CHECKED_AREAS)) and not all(any(queries.examples(tables, name)) for name in class_names):
        pin_checked_classes(tables)


def pin_checked_classes(tables: Tables) -> None:
    """Write out what an area that is checked for "all classes" means now, before a change makes it mean more."""
    for area in list(tables.rows(CHECKED_AREAS)):
        tables.update(CHECKED_AREAS, area, {"classes": listed_classes(tables.classes_of(area))})


def _correct(tables: Tables, detection: Detection, values: Row) -> Detection:
    if detection.is_drawn:
        return _set(tables, detection, values | {"status": ADDED})
    corrected = _set(tables, detection, values | {"status": CORRECTED})
    if not tables.has_original(corrected.fid):
        tables.keep_original(detection.values() | {"status": UNREVIEWED, "auto_decision": None}, corrected.fid)
    return corrected


def _set(tables: Tables, detection: Detection, values: Row) -> Detection:
    """Change a box. Any decision on a candidate makes it a detection, and any replaces an automatic one."""
    values = values | {"auto_decision": None}
    if detection.table == CANDIDATES:
        tables.delete(CANDIDATES, detection.row)
        return tables.insert_box(DETECTIONS, detection.values() | values, detection.fid)
    return Detection(DETECTIONS, tables.update(DETECTIONS, detection.row, values))
