"""Folding a fresh run into a review without disturbing anything that the analyst has decided."""

from __future__ import annotations

from collections.abc import Iterator
from threading import Event
from typing import NamedTuple

from qgis.core import QgsCoordinateTransform, QgsCsException, QgsGeometry

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.area import Area
from aqe_plugin.review.core.geopackage import from_blob, transaction
from aqe_plugin.review.core.lessons import is_untouched
from aqe_plugin.review.core.records import (
    BOX_FIELDS,
    CANDIDATES,
    CHECKED_AREAS,
    DETECTIONS,
    ORIGINALS,
    RUNS,
    UNREVIEWED,
    UNSEARCHED,
    Detection,
    Row,
    Run,
    checked_classes,
)
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.tables import Tables, quoted
from aqe_plugin.shapes import polygons

# Two boxes are one object above this IoU. Between classes it takes more, as a ship may lie in a harbour.
SAME_CLASS_IOU = 0.3
OTHER_CLASS_IOU = 0.5


class Merged(NamedTuple):
    added: int
    already_decided: int


def merge(review: Review, fresh: Review, transform: QgsCoordinateTransform, stop: Event) -> Merged:
    """Merge in one transaction, from any thread. `transform` leads from the fresh run's CRS to the review's."""
    if fresh.path.samefile(review.path):
        raise Refusal(f"{fresh.path.name} is the open review. Choose another run to merge into it.")
    if not is_untouched(fresh.path):
        raise Refusal(f"{fresh.path.name} holds decisions of its own, which a merge would drop. Open it as a review.")
    pictures = {run.file_name for run in [*review.runs.values(), *fresh.runs.values()]}
    placed = review.ground.crs.isValid(), fresh.ground.crs.isValid()
    if not all(placed) and (any(placed) or len(pictures) > 1):
        raise Refusal("A picture without a CRS cannot share a review with another raster. Open the run on its own.")
    try:
        with transaction(review.path, stop) as database, fresh.read() as source:
            return _Merger(review, Tables(database), source, transform, stop).run(fresh)
    except QgsCsException as error:
        raise Refusal("The new boxes lie outside the review's CRS. Open the run on its own.") from error


class _Merger:
    def __init__(
        self, review: Review, tables: Tables, source: Tables, transform: QgsCoordinateTransform, stop: Event
    ) -> None:
        self.review, self.tables, self.source, self.transform, self.stop = review, tables, source, transform, stop
        self.last_old_run = max(review.runs)
        self.numbers: dict[int, int] = {}
        self.annotated = _annotated(tables)

    def run(self, fresh: Review) -> Merged:
        decisions.introduce(self.tables, self.review, set(fresh.model_classes))
        for row in self.source.rows(RUNS):
            run = fresh.runs[row["run"]]
            self.numbers[run.number] = self.last_old_run + 1 + len(self.numbers)
            values = {field: value for field, value in row.items() if field != "fid"}
            self.tables.insert(RUNS, values | {"run": self.numbers[run.number]})
            self._supersede(run)
        outcomes = [self._take(DETECTIONS, row) for row in self._fresh_rows(DETECTIONS)]
        for row in self._fresh_rows(CANDIDATES):
            self._take(CANDIDATES, row)
        return Merged(sum(outcomes), len(outcomes) - sum(outcomes))

    def _fresh_rows(self, table: str, where: str = "1", values: tuple[int, ...] = ()) -> Iterator[Row]:
        """Yield the fresh run's rows as they would stand in the review."""
        for row in self.source.rows(table, where, values):
            if self.stop.is_set():
                raise Refusal("The merge was cancelled.")
            # A merge is not undone, and a record of its edits would grow with the run.
            self.tables.edits.clear()
            geometry = from_blob(row["geom"])
            geometry.transform(self.transform)
            yield row | {"geom": self.review.blob(geometry), "run": self.numbers[row["run"]]}

    def _supersede(self, run: Run) -> None:
        """Drop the unreviewed boxes that earlier runs left on the ground that this one has searched again."""
        earlier = [old.number for old in self.review.runs.values() if old.source in (run.source, run.file_name)]
        gaps = list(self._fresh_rows(UNSEARCHED, "run = ?", (run.number,)))
        if not earlier:
            for gap in gaps:
                self.tables.insert(UNSEARCHED, {field: gap[field] for field in ("geom", "reason", "run")})
            return
        unsearched = QgsGeometry.unaryUnion([from_blob(gap["geom"]) for gap in gaps])
        unseen = Area(unsearched).holds if gaps else lambda _: False
        classes = set(run.searched_classes or run.classes)

        def is_superseded(table: str, fid: int, class_name: str, blob: bytes) -> bool:
            return class_name in classes and (table, fid) not in self.annotated and not unseen(blob)

        self.tables.database.create_function("superseded", 4, is_superseded)
        for number in earlier:
            for table in (DETECTIONS, CANDIDATES):
                self.tables.database.execute(
                    f"DELETE FROM {table} WHERE run = ? AND status = ? AND superseded(?, fid, class, geom)",  # nosec B608
                    [number, UNREVIEWED, table],
                )
            for gap in list(self.tables.rows(UNSEARCHED, "run = ?", [number])):
                if left := polygons(from_blob(gap["geom"]).intersection(unsearched)):
                    self.tables.update(UNSEARCHED, gap, {"geom": self.review.blob(QgsGeometry.collectGeometry(left))})
                else:
                    self.tables.delete(UNSEARCHED, gap)

    def _take(self, table: str, row: Row) -> bool:
        """Take in one box, unless the analyst has already spoken; return whether it became a detection."""
        box = Detection(table, row)
        twins = self._twins(DETECTIONS, box)
        is_spoken_for = any(
            twin["status"] != UNREVIEWED or (DETECTIONS, twin["fid"]) in self.annotated for twin in twins
        )
        if is_spoken_for or self._twins(ORIGINALS, box):
            return False
        if table == DETECTIONS and self._on_checked_ground(box):
            # The analyst found no such object there, so it is at most worth a second look.
            table = CANDIDATES
        if table == CANDIDATES and twins:
            return False
        for twin in twins:
            self.tables.delete(DETECTIONS, twin)
        for twin in self._twins(CANDIDATES, box):
            self.tables.delete(CANDIDATES, twin)
        self.tables.insert(table, box.values())
        return table == DETECTIONS

    def _twins(self, table: str, box: Detection) -> list[Row]:
        """Return the rows from before the merge that show the same object as `box`."""
        geometry = box.geometry
        old = (row for row in self.tables.near(table, geometry.boundingBox()) if (row["run"] or 0) <= self.last_old_run)
        return [
            row
            for row in old
            if _iou(geometry, from_blob(row["geom"]))
            > (SAME_CLASS_IOU if row["class"] == box.class_name else OTHER_CLASS_IOU)
        ]

    def _on_checked_ground(self, box: Detection) -> bool:
        return any(
            box.class_name in (checked_classes(row) or [box.class_name])
            and Area(from_blob(row["geom"])).holds(box.row["geom"])
            for row in self.tables.near(CHECKED_AREAS, box.geometry.boundingBox())
        )


def _annotated(tables: Tables) -> set[tuple[str, int]]:
    """Return the boxes for which the analyst has filled in a field of their own, such as a note."""
    own_fields = {row["name"] for row in tables.rows(f"pragma_table_info('{DETECTIONS}')")} - {"fid", *BOX_FIELDS}
    is_filled = " OR ".join(f"{quoted(field)} != ''" for field in own_fields) or "0"
    return {(DETECTIONS, row["fid"]) for row in tables.rows(DETECTIONS, is_filled)}


def _iou(first: QgsGeometry, second: QgsGeometry) -> float:
    shared = max(first.intersection(second).area(), 0)
    return shared and shared / (first.area() + second.area() - shared)
