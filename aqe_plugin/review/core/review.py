"""A review GeoPackage: its runs, its boxes and the history of what was done to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from threading import Event, RLock
from typing import Any, NamedTuple, TypeVar

from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.classes import class_key, round_classes
from aqe_plugin.aqe_contract.schema import (
    CANDIDATES,
    CHECKED_AREAS,
    DETECTIONS,
    ORIGINALS,
    ROUND_CLASSES,
    RUNS,
    UNSEARCHED,
)
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.ground import Box, Front, Ground
from aqe_plugin.review.store import migrations, queries
from aqe_plugin.review.store.geopackage import to_blob
from aqe_plugin.review.store.journal import Journal
from aqe_plugin.review.store.records import Detection, Edit, Row, RunRecord
from aqe_plugin.review.store.tables import Tables, reading, writing

Result = TypeVar("Result")

MANY_ROWS = 500
"""A change of more is made on another thread, as it would hold up the window."""
MANY_SUGGESTIONS = 3000
"""They come while the analyst is at work, so a short hold-up is better than a dialog that takes the keys."""


class Change(NamedTuple):
    """One action of the analyst's, undone as a whole. A bulk change has a journal in place of edits.

    `suggested` are the edits by which the suggestions were replaced after it.
    """

    label: str
    edits: list[Edit]
    journal: Journal | None = None
    suggested: tuple[Edit, ...] = ()


def read_runs(path: Path) -> dict[int, RunRecord]:
    """Return a review's runs by number, or refuse a file that this release cannot read."""
    migrations.read_version(path)
    with reading(path) as tables:
        try:
            runs = {row["run"]: RunRecord.from_row(row) for row in tables.rows(RUNS)}
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise Refusal(f"The table “runs” in {path.name} is damaged ({error!r}). Detect again.") from error
    if not runs:
        raise Refusal(f"{path.name} does not say which raster it belongs to: “runs” is empty. Detect again.")
    return runs


def open_layer(path: Path, table: str, name: str = "") -> QgsVectorLayer:
    options = QgsVectorLayer.LayerOptions(False)
    options.skipCrsValidation = True
    return QgsVectorLayer(f"{path}|layername={table}", name, "ogr", options)


class Review(QObject):
    """Every method that touches the file may raise a Refusal."""

    about_to_write = pyqtSignal()
    changed = pyqtSignal(object)  # the list of Edits, once they are on disk
    suggested = pyqtSignal()  # after `changed`, when suggestions have come or gone
    reloaded = pyqtSignal()  # after a bulk change, when anything may be different

    def __init__(self, path: Path) -> None:
        super().__init__()
        migrations.migrate(path)
        self.path = path
        self.done: list[Change] = []
        self.undone: list[Change] = []
        self.has_unsaved_edits: Callable[[], bool] = lambda: False
        # Runs a long job, which the Event stops. A window puts in its own way of waiting.
        self.wait_for: Callable[[str, Callable[[Event], Any]], Any] = lambda _, job: job(Event())
        self.is_waiting = False
        self.is_writable = all(os.access(each, os.W_OK) for each in (path, path.parent))
        self._turn = RLock()
        self._read_runs()
        self._read_round_classes()
        with self.read() as tables:
            for table in (DETECTIONS, CANDIDATES, ORIGINALS, CHECKED_AREAS, UNSEARCHED):
                # Fails here, and not in mid-review, on a file that lacks a layer or its spatial index.
                tables.near(table, QgsRectangle(0, 0, 0, 0))
            self.srs_id, srs_name = queries.spatial_reference(tables)
        # GeoPackage gives "no CRS" a definition, which QGIS would take for degrees or for metres.
        undefined = srs_name.lower().startswith("undefined")
        self.ground = Ground(QgsCoordinateReferenceSystem() if undefined else open_layer(path, DETECTIONS).crs())

    @property
    def latest_run(self) -> RunRecord:
        return self.runs[max(self.runs)]

    @property
    def model_classes(self) -> frozenset[str]:
        return frozenset(self._spellings.values())

    def is_model_class(self, class_name: str) -> bool:
        return class_key(class_name) in self._spellings

    def is_round(self, class_name: str | None) -> bool:
        return class_key(class_name or "") in self._round_keys or self.is_declared_round(class_name)

    def is_declared_round(self, class_name: str | None) -> bool:
        return class_key(class_name or "") in self._declared_round_keys

    def spelling(self, class_name: str) -> str:
        """Return a class's name as the model spells it, if a model knows it."""
        return self._spellings.get(class_key(class_name), class_name)

    def run_of(self, row: Row) -> RunRecord:
        return self.runs.get(row["run"]) or self.latest_run

    def runs_of_source(self, run: RunRecord) -> list[RunRecord]:
        return [other for other in self.runs.values() if other.shares_source(run)]

    def sigma_deg(self, row: Row) -> float | None:
        """Return how doubtful a box's angle is, or None for one that is round or that the analyst drew."""
        return None if self.is_round(row["class"]) else row["angle_sigma_deg"]

    def pixel_size(self, run: RunRecord) -> float:
        """Return the side of the pixel that the model saw, in the units of a Box."""
        return run.gsd_m if run.gsd_m and self.ground.crs.isValid() else 1.0

    def blob(self, geometry: QgsGeometry) -> bytes:
        return to_blob(geometry, self.srs_id)

    def box(self, detection: Detection) -> Box:
        """Return a detection's box, with its length along the body and towards the front as far as those are known."""
        row = detection.row
        box = self.ground.box(detection.geometry)
        if isinstance(heading_deg := row.get("heading_deg"), float):
            return box.facing(heading_deg, Front.AHEAD)
        is_oblong = (row["length_m"] or 0) >= self.run_of(row).near_square_ratio * (row["width_m"] or 0)
        # Only a body gives an azimuth to a box that is not clearly longer than wide.
        return box if is_oblong or row["azimuth_deg"] is None else box.facing(row["azimuth_deg"], Front.EITHER_END)

    def measures(self, box: Box, class_name: str, run: RunRecord) -> Row:
        """Return the fields that follow from a box's shape, front and class."""
        return self.measures_as(box, self.is_round(class_name), run)

    def measures_as(self, box: Box, is_round: bool, run: RunRecord) -> Row:
        if not self.ground.crs.isValid():
            return dict.fromkeys(("length_m", "width_m", "azimuth_deg", "heading_deg"))
        if is_round or box.front is Front.UNKNOWN:
            box = box.lengthwise()
        has_axis = box.front is not Front.UNKNOWN or box.length >= run.near_square_ratio * box.width
        bearing_deg = round(box.azimuth_deg % 360, 2) % 360
        return {
            "length_m": round(box.length, 3),
            "width_m": round(box.width, 3),
            "azimuth_deg": round(bearing_deg % 180, 2) if has_axis and not is_round else None,
            "heading_deg": bearing_deg if box.front is Front.AHEAD else None,
        }

    def read(self, stop: Event | None = None) -> AbstractContextManager[Tables]:
        return reading(self.path, stop)

    @contextmanager
    def read_in_turn(self) -> Iterator[Tables]:
        """For a short read on another thread. A write waits for it, where SQLite would refuse after a moment."""
        with self._turn, reading(self.path) as tables:
            yield tables

    @contextmanager
    def write(self) -> Iterator[Tables]:
        """Write what is no decision, outside the history."""
        with self._turn, writing(self.path) as tables:
            yield tables

    def write_at_length(self, label: str, work: Callable[[Tables], Result]) -> Result:
        """Write on another thread, outside the history."""

        def job(stop: Event) -> Result:
            with self.write() as tables:
                result = work(tables)
                if stop.is_set():
                    raise Refusal(f"The {label} was cancelled.")
                return result

        self._prepare_to_write()
        return self._wait(label, job)

    def detections(self, fids: Iterable[int]) -> list[Detection]:
        """Return those of the boxes that still exist, in order, be they detections or candidates."""
        fids = list(fids)
        with self.read() as tables:
            found = {
                row["fid"]: Detection(table, row)
                for table in (CANDIDATES, DETECTIONS)
                for row in tables.rows_among(table, fids)
            }
        return [found[fid] for fid in fids if fid in found]

    @contextmanager
    def change(self, label: str) -> Iterator[Tables]:
        """Make the edits of a `with` block one step of the history."""
        self._prepare_to_write()
        with self.write() as tables:
            yield tables
        self._conclude(label, tables.edits)

    def change_rows(self, label: str, count: int, work: Callable[[Tables], Result]) -> Result:
        """Make one step of the history of work on about so many rows."""
        result, edits = self._edit(count > MANY_ROWS, work)
        self._conclude(label, edits)
        return result

    def change_suggestions(self, label: str | None, count: int, work: Callable[[Tables], Result]) -> Result:
        """Replace about so many suggestions, as a step of the history or, with no `label`, as part of the last."""
        result, edits = self._edit(count > MANY_SUGGESTIONS, work)
        if edits:
            if label:
                self._remember(Change(label, []))
            self.done[-1] = self.done[-1]._replace(suggested=(*self.done[-1].suggested, *edits))
            self._announce(edits)
            self.suggested.emit()
        return result

    def change_in_bulk(self, label: str, work: Callable[[Tables, Event], Result]) -> Result:
        """Make one step of the history of work that may touch every box, and may run on another thread."""
        journal = Journal(self.path)

        def record(stop: Event) -> Result:
            with journal.recording(stop) as tables:
                return work(tables, stop)

        self._prepare_to_write()
        result = self._wait(label, record)
        self._remember(Change(label, [], journal))
        self._reload()
        return result

    def undo(self) -> list[Edit]:
        """Return the edits to the boxes that the analyst had decided on; so does `redo`."""
        change = self.done[-1]
        edits = [edit.reversed() for edit in reversed([*change.edits, *change.suggested])]
        return self._replay("undo", self.done, self.undone, edits)

    def redo(self) -> list[Edit]:
        change = self.undone[-1]
        return self._replay("redo", self.undone, self.done, [*change.edits, *change.suggested])

    def forget_history(self) -> None:
        """Free the disk space that the journals take."""
        self.done.clear()
        self.undone.clear()

    def _remember(self, change: Change) -> None:
        self.done.append(change)
        self.undone.clear()

    def _conclude(self, label: str, edits: list[Edit]) -> None:
        if edits:
            self._remember(Change(label, edits))
        self._announce(edits)

    def _announce(self, edits: list[Edit]) -> None:
        if any(edit.table == ROUND_CLASSES for edit in edits):
            self._read_round_classes()
        self.changed.emit(edits)

    def _replay(self, label: str, source: list[Change], target: list[Change], edits: list[Edit]) -> list[Edit]:
        if journal := source[-1].journal:
            self._prepare_to_write()
            self._wait(label, journal.swap)
            target.append(source.pop())
            self._reload()
            return []
        _, made = self._edit(len(edits) > MANY_ROWS, lambda tables: list(map(tables.replay, edits)))
        target.append(source.pop())
        self._announce(made)
        if suggested := {(edit.table, edit.row["fid"]) for edit in target[-1].suggested}:
            self.suggested.emit()
        return [edit for edit in made if (edit.table, edit.row["fid"]) not in suggested]

    def _edit(self, is_long: bool, work: Callable[[Tables], Result]) -> tuple[Result, list[Edit]]:
        if is_long:
            return self.write_at_length("change", lambda tables: (work(tables), tables.edits))
        self._prepare_to_write()
        with self.write() as tables:
            return work(tables), tables.edits

    def _wait(self, label: str, job: Callable[[Event], Result]) -> Result:
        def in_turn(stop: Event) -> Result:
            with self._turn:
                return job(stop)

        self.is_waiting = True
        try:
            return self.wait_for(label, in_turn)
        finally:
            self.is_waiting = False

    def _prepare_to_write(self) -> None:
        if self.has_unsaved_edits():
            raise Refusal("The boxes have unsaved edits from QGIS's own tools. Save or discard those first.")
        self.about_to_write.emit()

    def _reload(self) -> None:
        self._read_runs()
        self.reloaded.emit()

    def _read_round_classes(self) -> None:
        with self.read() as tables:
            self._declared_round_keys = set(map(class_key, round_classes(tables.database)))

    def _read_runs(self) -> None:
        self.runs = read_runs(self.path)
        self._spellings = {class_key(name): name for run in self.runs.values() for name in run.classes}
        self._round_keys = {class_key(name) for run in self.runs.values() for name in run.round_classes}
