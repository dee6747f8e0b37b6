"""A review GeoPackage: its runs, its boxes and the history of what was done to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import NamedTuple

from qgis.core import QgsCoordinateReferenceSystem, QgsGeometry, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.geopackage import connect, to_blob, transaction
from aqe_plugin.review.core.ground import Box, Ground
from aqe_plugin.review.core.records import (
    CANDIDATES,
    CHECKED_AREAS,
    DETECTIONS,
    ORIGINALS,
    RUNS,
    UNSEARCHED,
    Detection,
    Row,
    Run,
)
from aqe_plugin.review.core.tables import Edit, Tables

FORMAT_VERSION = 1


class Change(NamedTuple):
    """One action of the analyst's, undone as a whole."""

    label: str
    edits: list[Edit]


def read_runs(path: Path) -> dict[int, Run]:
    """Return a review's runs by number, or refuse a file that this release cannot read."""
    with connect(path) as database:
        version = database.execute("SELECT max(version) FROM aqe_format").fetchone()[0] or 0
        if version > FORMAT_VERSION:
            raise Refusal(
                f"{path.name} is of format version {version}, and this release reads version {FORMAT_VERSION}. "
                "Update the AQE Detector plugin."
            )
        try:
            runs = {row["run"]: Run.from_row(row) for row in Tables(database).rows(RUNS)}
        except (KeyError, TypeError, ValueError) as error:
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
    merged = pyqtSignal()

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.runs = read_runs(path)
        self.done: list[Change] = []
        self.undone: list[Change] = []
        self.has_unsaved_edits: Callable[[], bool] = lambda: False
        with connect(path) as database:
            for table in (DETECTIONS, CANDIDATES, ORIGINALS, CHECKED_AREAS, UNSEARCHED):
                # Fails here, and not in mid-review, on a file that lacks a layer or its spatial index.
                Tables(database).near(table, QgsRectangle(0, 0, 0, 0))
            self.srs_id, srs_name = database.execute(
                "SELECT srs_id, srs_name FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id) "
                "WHERE table_name = 'detections'"
            ).fetchone()
        # GeoPackage gives "no CRS" a definition, which QGIS would take for degrees or for metres.
        undefined = srs_name.lower().startswith("undefined")
        self.ground = Ground(QgsCoordinateReferenceSystem() if undefined else open_layer(path, DETECTIONS).crs())

    @property
    def latest_run(self) -> Run:
        return self.runs[max(self.runs)]

    @property
    def round_classes(self) -> frozenset[str]:
        return frozenset().union(*(run.round_classes for run in self.runs.values()))

    @property
    def model_classes(self) -> frozenset[str]:
        return frozenset().union(*(run.classes for run in self.runs.values()))

    def run_of(self, row: Row) -> Run:
        return self.runs.get(row["run"]) or self.latest_run

    def sigma_deg(self, row: Row) -> float | None:
        """Return how doubtful a box's angle is, or None for one that is round or that the analyst drew."""
        return None if row["class"] in self.round_classes else row["angle_sigma_deg"]

    def pixel_size(self, run: Run) -> float:
        """Return the side of the pixel that the model saw, in the units of a Box."""
        return run.gsd_m if run.gsd_m and self.ground.crs.isValid() else 1.0

    def blob(self, geometry: QgsGeometry) -> bytes:
        return to_blob(geometry, self.srs_id)

    def measures(self, box: Box, class_name: str, run: Run) -> Row:
        """Return the fields that follow from a box's shape and class."""
        if not self.ground.crs.isValid():
            return {"length_m": None, "width_m": None, "azimuth_deg": None}
        box = box.lengthwise()
        has_axis = class_name not in self.round_classes and box.length >= run.near_square_ratio * box.width
        azimuth_deg = round(box.azimuth_deg, 2) % 180 if has_axis else None
        return {"length_m": round(box.length, 3), "width_m": round(box.width, 3), "azimuth_deg": azimuth_deg}

    @contextmanager
    def read(self, stop: Event | None = None) -> Iterator[Tables]:
        with connect(self.path, stop) as database:
            yield Tables(database)

    def detections(self, fids: Iterable[int]) -> list[Detection]:
        """Return those of the boxes that still exist, in order."""
        with self.read() as tables:
            return [Detection(DETECTIONS, row) for fid in fids if (row := tables.row(DETECTIONS, fid))]

    @contextmanager
    def change(self, label: str) -> Iterator[Tables]:
        """Make the edits of a `with` block one step of the history."""
        with self._write() as tables:
            yield tables
        if tables.edits:
            self.done.append(Change(label, tables.edits))
            self.undone.clear()
        self.changed.emit(tables.edits)

    def undo(self) -> list[Edit]:
        return self._replay(self.done, self.undone, [edit.reversed() for edit in reversed(self.done[-1].edits)])

    def redo(self) -> list[Edit]:
        return self._replay(self.undone, self.done, self.undone[-1].edits)

    def prepare_to_write(self) -> None:
        if self.has_unsaved_edits():
            raise Refusal("The boxes have unsaved edits from QGIS's own tools. Save or discard those first.")
        self.about_to_write.emit()

    def take_up_merge(self) -> None:
        self.runs = read_runs(self.path)
        # A decision that was undone may be about a box that the merge has replaced.
        self.undone.clear()
        self.merged.emit()

    def _replay(self, source: list[Change], target: list[Change], edits: list[Edit]) -> list[Edit]:
        with self._write() as tables:
            for edit in edits:
                tables.replay(edit)
        target.append(source.pop())
        self.changed.emit(tables.edits)
        return tables.edits

    @contextmanager
    def _write(self) -> Iterator[Tables]:
        self.prepare_to_write()
        with transaction(self.path) as database:
            yield Tables(database)
