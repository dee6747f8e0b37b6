"""What each of the analyst's decisions does to the rows of a review."""

from __future__ import annotations

from qgis.core import QgsGeometry

from aqe_plugin.review.core.area import Area
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.records import (
    ACCEPTED,
    ADDED,
    BOX_FIELDS,
    CANDIDATES,
    CHECKED_AREAS,
    CORRECTED,
    DETECTIONS,
    ORIGINALS,
    REJECTED,
    UNREVIEWED,
    Detection,
    Row,
    Run,
    checked_classes,
    classes_text,
)
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.tables import Tables
from aqe_plugin.shapes import polygons


def accept(tables: Tables, detection: Detection) -> Detection:
    """Keep a box. One that was corrected or drawn goes on saying so."""
    if detection.row["score"] is None:
        return _set(tables, detection, {"status": ADDED})
    corrected = detection.status != UNREVIEWED and _has_original(tables, detection)
    return _set(tables, detection, {"status": CORRECTED if corrected else ACCEPTED})


def reject(tables: Tables, detection: Detection) -> Detection | None:
    """Mark a model's box as false. A drawn box says nothing about the model, so it is removed."""
    if detection.row["score"] is None:
        tables.delete(DETECTIONS, detection.row)
        return None
    return _set(tables, detection, {"status": REJECTED})


def reshape(tables: Tables, review: Review, detection: Detection, box: Box) -> Detection:
    shape = {"geom": review.blob(review.ground.polygon(box))}
    return _correct(tables, detection, shape | review.measures(box, detection.class_name, review.run_of(detection.row)))


def reclassify(tables: Tables, review: Review, detection: Detection, class_name: str) -> Detection:
    if class_name == detection.class_name:
        return detection
    introduce(tables, review, {class_name})
    measures = review.measures(review.ground.box(detection.geometry), class_name, review.run_of(detection.row))
    return _correct(tables, detection, {"class": class_name} | measures)


def add(tables: Tables, review: Review, box: Box, class_name: str, run: Run) -> Detection:
    introduce(tables, review, {class_name})
    return Detection(DETECTIONS, tables.insert(DETECTIONS, drawn(review, box, class_name, run)))


def drawn(review: Review, box: Box, class_name: str, run: Run) -> Row:
    """Return the fields of a box that the analyst drew."""
    values = {"geom": review.blob(review.ground.polygon(box)), "class": class_name, "status": ADDED, "run": run.number}
    return dict.fromkeys(BOX_FIELDS) | values | review.measures(box, class_name, run)


def check(tables: Tables, review: Review, ground: QgsGeometry, classes: frozenset[str] | None, run: Run) -> None:
    """Record that every object of `classes` on this ground is labelled, which accepts the boxes left standing."""
    for detection in undecided(tables, DETECTIONS, ground, classes):
        accept(tables, detection)
    for polygon in polygons(ground):
        tables.insert(
            CHECKED_AREAS, {"geom": review.blob(polygon), "classes": classes_text(classes), "run": run.number}
        )


def undecided(tables: Tables, table: str, ground: QgsGeometry, classes: frozenset[str] | None) -> list[Detection]:
    """Return the unreviewed boxes of `classes` that are centred on this ground."""
    area = Area(ground)
    return [
        Detection(table, row)
        for row in tables.near(table, ground.boundingBox())
        if row["status"] == UNREVIEWED and (classes is None or row["class"] in classes) and area.holds(row["geom"])
    ]


def introduce(tables: Tables, review: Review, class_names: set[str]) -> None:
    """Narrow "checked for all classes" to the classes so far, as nobody has looked there for a new one.

    Otherwise its unlabelled objects on that ground would be taught to the model as background.
    """
    new = {name for name in class_names - review.model_classes if not any(tables.rows(DETECTIONS, "class = ?", [name]))}
    if new and (areas := [row for row in tables.rows(CHECKED_AREAS) if checked_classes(row) is None]):
        drawn_classes = tables.database.execute("SELECT DISTINCT class FROM detections WHERE class IS NOT NULL")
        known = review.model_classes.union(name for (name,) in drawn_classes)
        for row in areas:
            tables.update(CHECKED_AREAS, row, {"classes": classes_text(known)})


def _correct(tables: Tables, detection: Detection, values: Row) -> Detection:
    if detection.row["score"] is None:
        return _set(tables, detection, values | {"status": ADDED})
    corrected = _set(tables, detection, values | {"status": CORRECTED})
    if not _has_original(tables, corrected):
        tables.insert(ORIGINALS, detection.values() | {"status": UNREVIEWED, "detection": corrected.fid})
    return corrected


def _has_original(tables: Tables, detection: Detection) -> bool:
    return any(tables.rows(ORIGINALS, "detection = ?", [detection.fid]))


def _set(tables: Tables, detection: Detection, values: Row) -> Detection:
    """Change a box. Any decision on a candidate makes it a detection."""
    if detection.table == CANDIDATES:
        tables.delete(CANDIDATES, detection.row)
        return Detection(DETECTIONS, tables.insert(DETECTIONS, detection.values() | values))
    return Detection(DETECTIONS, tables.update(DETECTIONS, detection.row, values))
