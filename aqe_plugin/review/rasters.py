"""The raster behind each run of a review."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCsException,
    QgsGeometry,
    QgsLayerTreeLayer,
    QgsPointXY,
    QgsProject,
    QgsRasterLayer,
)

from aqe_plugin.aqe_contract.schema import DETECTIONS, RUNS
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.rasters import file_of, find_layer, find_stand_in, is_remote
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.records import RunRecord
from aqe_plugin.review.store.tables import writing
from aqe_plugin.review.style import style_raster
from aqe_plugin.shapes import reprojected

MODEL_STYLE = "As the model saw it"
# Set on a raster layer, and saved with the project: the review that another search of it would add to.
REVIEW_PROPERTY = "aqe_detector/review"


class RunRasters:
    """A review may cover a folder of scenes, so each joins the project only when it is first needed."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self.on_missing: Callable[[str, RunRecord], None] = lambda message, run: None
        self._layer_ids: dict[str, str] = {}
        self._own_styles: dict[str, str] = {}

    def use(self, run: RunRecord, raster: QgsRasterLayer) -> None:
        """Show a run on the layer that the analyst chose, in their own bands and stretch."""
        if QgsProject.instance().mapLayer(raster.id()):
            self._layer_ids[run.source] = raster.id()
            raster.setCustomProperty(REVIEW_PROPERTY, str(self._review.path))

    def raster(self, run: RunRecord) -> QgsRasterLayer | None:
        layer = self._loaded(run) or self._find(run) or self._load(run)
        if layer and layer is not self._loaded(run):
            self.use(run, layer)
        return layer

    def require(self, run: RunRecord) -> QgsRasterLayer:
        if layer := self.raster(run):
            return layer
        message = f"The raster {run.file_name} is missing. Locate it, or add it to the project."
        if is_remote(run.source):
            message = (
                f"The raster {run.file_name} is at {run.source}, and a review keeps no password or signature. "
                "Add it to the project again, or locate a copy."
            )
        self.on_missing(message, run)
        raise Refusal(message)

    def relocate(self, run: RunRecord, chosen: Path) -> None:
        """Record in the review where a run's raster is now, and where any other missing ones lie beside it."""
        review = self._review
        layer = _opened(chosen, run)
        if not layer.isValid():
            raise Refusal(f"QGIS cannot read {chosen.name} as a raster.")
        if layer.bandCount() < max(run.bands) or not self._lies_under_boxes(layer, run):
            raise Refusal(f"{chosen.name} has other bands or shows other ground than {run.file_name} did.")
        with writing(review.path) as tables:
            for row in list(tables.rows(RUNS)):
                other = review.runs.get(row["run"], run)
                place = chosen if other.source == run.source else chosen.with_name(other.file_name)
                if other.source == run.source or (place.is_file() and not file_of(other, review.path)):
                    tables.update(RUNS, row, {"relative_source": _way_to(place, review.path.parent)})

    def toggle_model_view(self, run: RunRecord) -> None:
        """Go between the analyst's own style and the model's view, which becomes a second style of the layer."""
        layer = self.require(run)
        styles = layer.styleManager()
        own = [name for name in styles.styles() if name != MODEL_STYLE]
        if styles.currentStyle() != MODEL_STYLE:
            self._own_styles[layer.id()] = styles.currentStyle()
            styles.addStyleFromLayer(MODEL_STYLE)
            styles.setCurrentStyle(MODEL_STYLE)
            style_raster(layer, run)
        elif own:
            styles.setCurrentStyle(self._own_styles.get(layer.id(), own[0]))
        layer.triggerRepaint()

    def footprint(self, run: RunRecord) -> QgsGeometry:
        """Return the raster's extent in the review's CRS."""
        return self._extent(self.require(run))

    def run_at(self, point: QgsPointXY) -> RunRecord:
        """Return the latest run whose raster is on show at a point, or else the latest of all."""
        runs = sorted(self._review.runs.values(), key=lambda run: -run.number)
        shown = (run for run in runs if len(runs) > 1 and (self._loaded(run) or self._find(run)))
        return next((run for run in shown if self.footprint(run).contains(point)), runs[0])

    def _loaded(self, run: RunRecord) -> QgsRasterLayer | None:
        return QgsProject.instance().mapLayer(self._layer_ids.get(run.source, ""))

    def _lies_under_boxes(self, layer: QgsRasterLayer, run: RunRecord) -> bool:
        with self._review.read() as tables:
            box = next(tables.rows(DETECTIONS, run=run.number), None)
        with suppress(QgsCsException):
            return box is None or self._extent(layer).intersects(from_blob(box["geom"]))
        return False

    def _extent(self, layer: QgsRasterLayer) -> QgsGeometry:
        return reprojected(QgsGeometry.fromRect(layer.extent()), layer.crs(), self._review.ground.crs)

    def _find(self, run: RunRecord) -> QgsRasterLayer | None:
        path = file_of(run, self._review.path)
        return (
            find_layer(str(path), QgsProject.instance()) if path else find_stand_in(run.source, QgsProject.instance())
        )

    def _load(self, run: RunRecord) -> QgsRasterLayer | None:
        # A review may come from anyone, so a source that is an address is not fetched unasked.
        path = file_of(run, self._review.path)
        if path is None or not (layer := _opened(path, run)).isValid():
            return None
        style_raster(layer, run)
        project = QgsProject.instance()
        project.addMapLayer(layer, False)
        # Above any basemap, and below the review's own layers.
        root = project.layerTreeRoot()
        nodes = root.children()
        rasters = [isinstance(node, QgsLayerTreeLayer) and isinstance(node.layer(), QgsRasterLayer) for node in nodes]
        root.insertLayer(rasters.index(True) if any(rasters) else len(nodes), layer)
        return layer


def _opened(path: Path, run: RunRecord) -> QgsRasterLayer:
    options = QgsRasterLayer.LayerOptions()
    options.skipCrsValidation = True
    layer = QgsRasterLayer(str(path), path.stem, "gdal", options)
    if run.crs:
        layer.setCrs(QgsCoordinateReferenceSystem(run.crs))
    return layer


def _way_to(path: Path, folder: Path) -> str:
    with suppress(ValueError):  # on Windows, no relative path leads to another drive
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder)).as_posix()
    return path.as_posix()
