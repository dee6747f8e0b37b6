"""Folding a fresh run into a review without disturbing anything that the analyst has decided."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from threading import Event
from typing import Any, NamedTuple

from qgis.core import QgsCoordinateTransform, QgsCsException, QgsGeometry, QgsProject

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.finding import SAME_CLASS_IOU
from aqe_plugin.aqe_contract.schema import (
    CANDIDATES,
    CHECKED_AREAS,
    DETECTIONS,
    NOT_DETECTED,
    ORIGINALS,
    RUN_SHAPES,
    RUNS,
    UNREVIEWED,
    UNSEARCHED,
)
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.dates import date_of
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.extents import run_extents
from aqe_plugin.review.store.geopackage import centre, envelope, from_blob
from aqe_plugin.review.store.records import Detection, Row, RunRecord, without_secrets
from aqe_plugin.review.store.tables import Tables
from aqe_plugin.shapes import Area, polygons, union

# Boxes of two classes are one object above this IoU. It is more than within a class, as a ship may lie in a harbour.
OTHER_CLASS_IOU = 0.5
# Two centres are in one place within this share of the shorter side of a box's envelope.
CONCENTRIC_SHARE = 0.25
# Two rasters show the same ground, and are not just neighbours, if the bounds of their boxes share this much.
SAME_GROUND_SHARE = 0.5


class Merged(NamedTuple):
    added: int
    already_decided: int


def merge(review: Review, fresh: Review) -> Merged:
    """Merge in one transaction, as one step of the review's history."""
    _check_mergeable(review, fresh)
    transform = QgsCoordinateTransform(fresh.ground.crs, review.ground.crs, QgsProject.instance())

    def work(tables: Tables, stop: Event) -> Merged:
        with fresh.read() as source:
            return _Merger(review, tables, source, transform, stop).run(fresh)

    try:
        _check_same_date(review, fresh, transform)
        return review.change_in_bulk("merge", work)
    except QgsCsException as error:
        raise Refusal("The new boxes lie outside the review's CRS. Open the run on its own.") from error


def _check_mergeable(review: Review, fresh: Review) -> None:
    name = fresh.path.name
    with fresh.read() as tables:
        has_decisions = queries.has_decisions(tables)
    if fresh.path.samefile(review.path):
        raise Refusal(f"{name} is the open review. Choose another run to merge into it.")
    if has_decisions:
        raise Refusal(f"{name} holds decisions of its own, which a merge would drop. Open it as a review.")

    pictures = {run.file_name for run in [*review.runs.values(), *fresh.runs.values()]}
    has_crs = [each.ground.crs.isValid() for each in (review, fresh)]
    if not all(has_crs) and (any(has_crs) or len(pictures) > 1):
        raise Refusal("A picture without a CRS cannot share a review with another raster. Open the run on its own.")

    for run in fresh.runs.values():
        if run.checksum and any(old.checksum not in (None, run.checksum) for old in review.runs_of_source(run)):
            raise Refusal(
                f"{run.file_name} holds other pixels than when this review was made, so the review's decisions are "
                "not about the new boxes. Open the run on its own."
            )


def _check_same_date(review: Review, fresh: Review, transform: QgsCoordinateTransform) -> None:
    """The boxes of two dates would be counted together, and each date's decisions would pass for the other's."""
    others = [run for run in fresh.runs.values() if not review.runs_of_source(run)]
    dates = {run.date for run in review.runs.values() if run.date}
    remedy = "Open the run on its own, and compare the two on the Results page."
    for run in others:
        if run.date and dates and run.date not in dates:
            raise Refusal(f"{run.file_name} is of {run.date}, and this review is of {date_of(review.runs)}. {remedy}")
    suspects = [run for run in others if run.checksum and run.date not in dates]
    if not suspects:
        return
    with review.read() as tables, fresh.read() as source:
        old_extents = run_extents(tables)
        new_extents = run_extents(source)
    for run, old in product(suspects, review.runs.values()):
        if old.checksum in (None, run.checksum) or run.number not in new_extents or old.number not in old_extents:
            continue
        first = transform.transformBoundingBox(new_extents[run.number])
        second = old_extents[old.number]
        shared = first.intersect(second).area() if first.intersects(second) else 0
        if shared > SAME_GROUND_SHARE * min(first.area(), second.area()):
            raise Refusal(
                f"{run.file_name} shows the same ground as {old.file_name}, so it may be of another date. {remedy} "
                "If both are of one day, give both that date, and merge again."
            )


class _Repeat(NamedTuple):
    """A fresh run of a raster that the review already holds."""

    class_keys: set[str]
    unsearched: Area | None

    def covers(self, box: Detection) -> bool:
        if class_key(box.class_name) not in self.class_keys:
            return False
        return self.unsearched is None or not self.unsearched.contains(*centre(box.row["geom"]))


class _Merger:
    def __init__(
        self, review: Review, tables: Tables, source: Tables, transform: QgsCoordinateTransform, stop: Event
    ) -> None:
        self._review = review
        self._tables = tables
        self._source = source
        self._transform = transform
        self._stop = stop
        self._last_old_run = max(review.runs)
        self._annotated = queries.annotated(tables)
        self._box_tables = [table for table in (DETECTIONS, CANDIDATES, ORIGINALS) if any(tables.rows(table))]
        self._has_checked_ground = any(tables.rows(CHECKED_AREAS))
        self._new_numbers: dict[int, int] = {}
        self._repeats: defaultdict[int, list[_Repeat]] = defaultdict(list)  # by the old run that they repeat

    def run(self, fresh: Review) -> Merged:
        decisions.pin_checked_classes(self._tables)
        for row in self._source.rows(RUNS):
            self._add_run(fresh.runs[row["run"]], row)
        outcomes = [self._take(Detection(DETECTIONS, row)) for row in self._fresh_rows(DETECTIONS)]
        for row in self._fresh_rows(CANDIDATES):
            self._take(Detection(CANDIDATES, row))
        self._tables.delete_unreviewed(self._repeats, self._is_stale)
        return Merged(added=outcomes.count(True), already_decided=outcomes.count(False))

    def _fresh_rows(self, table: str, **equal: Any) -> Iterator[Row]:
        """Yield the fresh run's rows as they would stand in the review."""
        for row in self._source.rows(table, **equal):
            if self._stop.is_set():
                raise Refusal("The merge was cancelled.")
            geometry = from_blob(row["geom"])
            geometry.transform(self._transform)
            yield row | {"geom": self._review.blob(geometry), "run": self._new_numbers[row["run"]]}

    def _reprojected(self, wkt: str) -> str:
        geometry = QgsGeometry.fromWkt(wkt)
        geometry.transform(self._transform)
        return geometry.asWkt()

    def _add_run(self, run: RunRecord, row: Row) -> None:
        number = self._last_old_run + 1 + len(self._new_numbers)
        self._new_numbers[run.number] = number
        earlier = self._review.runs_of_source(run)
        # The analyst may have corrected the date that the file gives.
        date = next((old.date for old in reversed(earlier) if old.date), run.date)
        shapes = {field: self._reprojected(row[field]) for field in RUN_SHAPES if row.get(field)}
        self._tables.insert(RUNS, _without_fid(without_secrets(row)) | shapes | {"run": number, "date": date})

        gaps = list(self._fresh_rows(UNSEARCHED, run=run.number))
        if not earlier:
            for gap in gaps:
                self._tables.insert(UNSEARCHED, {field: gap[field] for field in ("geom", "reason", "run")})
            return
        unsearched = union(from_blob(gap["geom"]) for gap in gaps)
        repeat = _Repeat(set(map(class_key, run.searched_classes)), Area(unsearched) if gaps else None)
        old_gaps = [gap for old in earlier for gap in self._tables.rows(UNSEARCHED, run=old.number)]
        for old in earlier:
            self._repeats[old.number].append(repeat)
            self._uncheck_unsearched(old, old_gaps)
        for gap in old_gaps:
            if left := polygons(from_blob(gap["geom"]).intersection(unsearched)):
                self._tables.update(UNSEARCHED, gap, {"geom": self._review.blob(QgsGeometry.collectGeometry(left))})
            else:
                self._tables.delete(UNSEARCHED, gap)

    def _uncheck_unsearched(self, run: RunRecord, gaps: list[Row]) -> None:
        """An earlier release's sweep marked ground where the model had shown nothing, which the gaps alone can tell."""
        unseen = union(from_blob(gap["geom"]) for gap in gaps if gap["reason"] != NOT_DETECTED)
        if unseen.isEmpty():
            return
        for area in list(self._tables.rows(CHECKED_AREAS, run=run.number)):
            ground = from_blob(area["geom"])
            if any(map(self._review.is_model_class, self._tables.classes_of(area))) and ground.intersects(unseen):
                self._tables.delete(CHECKED_AREAS, area)
                for part in polygons(ground.difference(unseen)):
                    self._tables.insert(CHECKED_AREAS, _without_fid(area) | {"geom": self._review.blob(part)})

    def _take(self, box: Detection) -> bool:
        """Take in one box, unless the analyst has already spoken; return whether it became a detection."""
        geometry = box.geometry
        stale: list[Detection] = []
        twins: list[Detection] = []
        for old in self._old_boxes(geometry):
            if self._is_stale(old):
                stale.append(old)
            elif is_same_object(box, geometry, old):
                twins.append(old)
        if any(map(self._is_decided, twins)):
            return False
        table = box.table
        if table == DETECTIONS and self._is_on_checked_ground(box, geometry):
            # The analyst found no such object there, so it is at most worth a second look.
            table = CANDIDATES
        if table == CANDIDATES and any(twin.table == DETECTIONS for twin in twins):
            return False

        # An object that is found again keeps its identity. Stale boxes go anyway, so a rough test will do for them.
        found_again = twins or [old for old in stale if is_same_class(box, old) and _is_concentric(box, old)]
        for old in found_again:
            self._tables.delete(old.table, old.row)
        values = box.values()
        if self._review.is_declared_round(box.class_name):
            values |= {"azimuth_deg": None, "heading_deg": None}
        self._tables.insert_box(table, values, found_again[0].fid if found_again else None)
        return table == DETECTIONS

    def _old_boxes(self, geometry: QgsGeometry) -> Iterator[Detection]:
        bounds = geometry.boundingBox()
        for table in self._box_tables:
            for row in self._tables.near(table, bounds):
                if (row["run"] or 0) <= self._last_old_run:
                    yield Detection(table, row)

    def _is_decided(self, box: Detection) -> bool:
        if box.table == DETECTIONS:
            return box.status != UNREVIEWED or box.fid in self._annotated
        return box.table == ORIGINALS

    def _is_stale(self, box: Detection) -> bool:
        """Tell whether a fresh run has searched this undecided box's ground again, for its class."""
        if not box.row["geom"] or self._is_decided(box):
            return False
        return any(repeat.covers(box) for repeat in self._repeats.get(box.row["run"], ()))

    def _is_on_checked_ground(self, box: Detection, geometry: QgsGeometry) -> bool:
        key = class_key(box.class_name)
        return self._has_checked_ground and any(
            key in map(class_key, self._tables.classes_of(area))
            and Area(from_blob(area["geom"])).contains(*centre(box.row["geom"]))
            for area in self._tables.near(CHECKED_AREAS, geometry.boundingBox())
        )


def is_same_class(first: Detection, second: Detection) -> bool:
    return class_key(first.class_name) == class_key(second.class_name)


def is_same_object(box: Detection, geometry: QgsGeometry, other: Detection) -> bool:
    other_geometry = other.geometry
    shared = max(geometry.intersection(other_geometry).area(), 0)
    iou = shared and shared / (geometry.area() + other_geometry.area() - shared)
    return iou > (SAME_CLASS_IOU if is_same_class(box, other) else OTHER_CLASS_IOU)


def _is_concentric(box: Detection, other: Detection) -> bool:
    west, east, south, north = envelope(box.row["geom"])
    reach = CONCENTRIC_SHARE * min(east - west, north - south)
    return math.dist(centre(box.row["geom"]), centre(other.row["geom"])) <= reach


def _without_fid(row: Row) -> Row:
    return {field: value for field, value in row.items() if field != "fid"}
