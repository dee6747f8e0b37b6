"""The raster behind each run of a review."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsLayerTreeLayer,
    QgsPointXY,
    QgsProject,
    QgsRasterLayer,
)

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.records import Run
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.style import style_raster
from aqe_plugin.shapes import reprojected

MODEL_STYLE = "As the model saw it"
# Set on a raster layer, and saved with the project: the review that another search of it would add to.
REVIEW_PROPERTY = "aqe_detector/review"


class Imagery:
    """A review may cover a folder of scenes, so each joins the project only when it is first needed."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._layer_ids: dict[str, str] = {}
        self._own_styles: dict[str, str] = {}

    def use(self, run: Run, raster: QgsRasterLayer) -> None:
        """Show a run on the layer that the analyst chose, in their own bands and stretch."""
        if QgsProject.instance().mapLayer(raster.id()):
            self._layer_ids[run.source] = raster.id()
            raster.setCustomProperty(REVIEW_PROPERTY, str(self._review.path))

    def raster(self, run: Run) -> QgsRasterLayer | None:
        layer = self._loaded(run) or self._find(run) or self._load(run)
        if layer and layer is not self._loaded(run):
            self.use(run, layer)
        return layer

    def require(self, run: Run) -> QgsRasterLayer:
        if layer := self.raster(run):
            return layer
        raise Refusal(f"The raster {run.file_name} is missing. Add it to the project, or put it beside the review.")

    def switch_look(self, run: Run) -> None:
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

    def footprint(self, run: Run) -> QgsGeometry:
        """Return the raster's extent in the review's CRS."""
        layer = self.require(run)
        return reprojected(QgsGeometry.fromRect(layer.extent()), layer.crs(), self._review.ground.crs)

    def run_at(self, point: QgsPointXY) -> Run:
        """Return the latest run whose raster is on show at a point, or else the latest of all."""
        runs = sorted(self._review.runs.values(), key=lambda run: -run.number)
        shown = (run for run in runs if len(runs) > 1 and (self._loaded(run) or self._find(run)))
        return next((run for run in shown if self.footprint(run).contains(point)), runs[0])

    def _loaded(self, run: Run) -> QgsRasterLayer | None:
        return QgsProject.instance().mapLayer(self._layer_ids.get(run.source, ""))

    def _find(self, run: Run) -> QgsRasterLayer | None:
        layers = QgsProject.instance().mapLayers().values()
        rasters = {
            Path(layer.source()): layer for layer in layers if isinstance(layer, QgsRasterLayer) and layer.isValid()
        }
        source = self._review.path.parent / run.source
        if source in rasters or source.is_file():
            return rasters.get(source)
        return next((layer for path, layer in rasters.items() if path.name == run.file_name), None)

    def _load(self, run: Run) -> QgsRasterLayer | None:
        beside = self._review.path.with_name(run.file_name)
        # A review may come from anyone, so a source that is an address is not fetched unasked.
        path = next((path for path in (self._review.path.parent / run.source, beside) if path.is_file()), None)
        if path is None:
            return None
        options = QgsRasterLayer.LayerOptions()
        options.skipCrsValidation = True
        layer = QgsRasterLayer(str(path), path.stem, "gdal", options)
        if not layer.isValid():
            return None
        if run.crs:
            layer.setCrs(QgsCoordinateReferenceSystem(run.crs))
        style_raster(layer, run)
        project = QgsProject.instance()
        project.addMapLayer(layer, False)
        # Above any basemap, and below the review's own layers.
        root = project.layerTreeRoot()
        nodes = root.children()
        rasters = [isinstance(node, QgsLayerTreeLayer) and isinstance(node.layer(), QgsRasterLayer) for node in nodes]
        root.insertLayer([*rasters, True].index(True), layer)
        return layer
