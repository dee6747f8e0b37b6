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

from aqe_plugin.aqe_contract.addresses import file_name, redacted
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.records import RunRecord
from aqe_plugin.review.style import style_raster
from aqe_plugin.shapes import reprojected

MODEL_STYLE = "As the model saw it"
# Set on a raster layer, and saved with the project: the review that another search of it would add to.
REVIEW_PROPERTY = "aqe_detector/review"


class RunRasters:
    """A review may cover a folder of scenes, so each joins the project only when it is first needed."""

    def __init__(self, review: Review) -> None:
        self._review = review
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
        if _is_address(run.source):
            raise Refusal(
                f"The raster {run.file_name} is at {run.source}, and a review keeps no password or signature. "
                "Add it to the project again, or put a copy beside the review."
            )
        raise Refusal(f"The raster {run.file_name} is missing. Add it to the project, or put it beside the review.")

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
        layer = self.require(run)
        return reprojected(QgsGeometry.fromRect(layer.extent()), layer.crs(), self._review.ground.crs)

    def run_at(self, point: QgsPointXY) -> RunRecord:
        """Return the latest run whose raster is on show at a point, or else the latest of all."""
        runs = sorted(self._review.runs.values(), key=lambda run: -run.number)
        shown = (run for run in runs if len(runs) > 1 and (self._loaded(run) or self._find(run)))
        return next((run for run in shown if self.footprint(run).contains(point)), runs[0])

    def _loaded(self, run: RunRecord) -> QgsRasterLayer | None:
        return QgsProject.instance().mapLayer(self._layer_ids.get(run.source, ""))

    def _find(self, run: RunRecord) -> QgsRasterLayer | None:
        layers = QgsProject.instance().mapLayers().values()
        rasters = {
            _place(layer.source()): layer for layer in layers if isinstance(layer, QgsRasterLayer) and layer.isValid()
        }
        if _is_address(run.source):
            if layer := rasters.get(_place(run.source)):
                return layer
            # Servers give many scenes one name, so only a copy on disk can stand in for an address.
            rasters = {place: layer for place, layer in rasters.items() if not _is_address(place)}
        else:
            path = self._review.path.parent / run.source
            layer = next((layer for place, layer in rasters.items() if Path(place) == path), None)
            if layer or path.is_file():
                return layer
        return next((layer for place, layer in rasters.items() if file_name(place) == run.file_name), None)

    def _load(self, run: RunRecord) -> QgsRasterLayer | None:
        # A review may come from anyone, so a source that is an address is not fetched unasked.
        names = [run.file_name] if _is_address(run.source) else [run.source, run.file_name]
        paths = (self._review.path.parent / name for name in names)
        path = next((path for path in paths if path.is_file()), None)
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
        root.insertLayer(rasters.index(True) if any(rasters) else len(nodes), layer)
        return layer


def _is_address(source: str) -> bool:
    return "://" in source or source.startswith("/vsi")


def _place(source: str) -> str:
    """Return what a layer's source and a run's have in common when they name the same raster."""
    return redacted(source).partition("|")[0].removeprefix("/vsicurl/")
