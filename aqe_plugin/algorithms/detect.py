"""Detection as a Processing algorithm."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsGeometry,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
    QgsProcessingUtils,
    QgsRasterBlockFeedback,
    QgsRasterLayer,
)
from qgis.PyQt.QtCore import Qt

from aqe_plugin.algorithms.base import EngineAlgorithm, Values
from aqe_plugin.aqe_contract.addresses import redacted
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.detection import DEFAULT_MIN_SCORE, area_on, filter_arguments, prepare_input
from aqe_plugin.inputs.download import fetch
from aqe_plugin.inputs.rasters import has_secrets, layer_title
from aqe_plugin.review.style import style_detections
from aqe_plugin.wording import describe_detection


class _RasterParameter(QgsProcessingParameterRasterLayer):
    """Keeps a raster's secrets out of Processing's log and history, and out of the commands that its dialog copies."""

    def valueAsPythonString(self, value: Any, context: QgsProcessingContext) -> str:
        name = _public_name(value, context)
        return repr(name) if name else super().valueAsPythonString(value, context)

    def valueAsJsonObject(self, value: Any, context: QgsProcessingContext) -> Any:
        return _public_name(value, context) or super().valueAsJsonObject(value, context)

    def valueAsString(self, value: Any, context: QgsProcessingContext) -> tuple[str, bool]:
        name = _public_name(value, context)
        return (name, True) if name else super().valueAsString(value, context)


def _public_name(value: Any, context: QgsProcessingContext) -> str:
    """Return what to call a raster whose source has secrets, and an empty string for any other."""
    layer = QgsProcessingUtils.mapLayerFromString(value, context, False) if isinstance(value, str) else value
    if isinstance(layer, QgsRasterLayer):
        return layer_title(layer) if has_secrets(layer.source()) else ""
    return redacted(value) if isinstance(value, str) and has_secrets(value) else ""


class Detect(EngineAlgorithm):
    """Finds objects in a raster as oriented boxes, each with a class, a score and the uncertainty of its angle.

    A GeoPackage output is a review: open it on the panel's Review page to check it. A CRS or bands set on the layer
    are honoured. Give an extent or polygons to search only part of the raster.

    An online layer needs an extent or polygons; its pixels are saved beside the output. Otherwise leave the resolution
    empty, and the one that suits the model is chosen.

    The supplied models are for academic, non-commercial use only.
    """

    identifier = "detect"
    title = "Detect objects"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        polygons = QgsProcessing.SourceType.TypeVectorPolygon
        number = QgsProcessingParameterNumber.Type.Double
        self.addParameter(_RasterParameter("INPUT", "Imagery"))
        self.addParameter(QgsProcessingParameterExtent("EXTENT", "Extent to search", optional=True))
        self.addParameter(QgsProcessingParameterFeatureSource("AREA", "Polygons to search", [polygons], optional=True))
        self.add_model_parameter("Model")
        self.addParameter(QgsProcessingParameterString("CLASSES", "Classes, with commas between", optional=True))
        min_score = QgsProcessingParameterNumber(
            "MIN_SCORE", "Minimum score", number, DEFAULT_MIN_SCORE, False, 0.01, 1
        )
        self.addParameter(min_score)
        self.addParameter(QgsProcessingParameterNumber("GSD", "Resolution in metres", number, None, True, 0))
        self.add_device_parameter()
        self.add_float32_parameter()
        self.add_overwrite_parameter()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", "Detections", polygons))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Number of boxes"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        layer = self.parameterAsRasterLayer(values, "INPUT", context)
        if layer is None:
            raise Refusal(self.invalidRasterError(values, "INPUT"))
        self._output = self.parameterAsOutputLayer(values, "OUTPUT", context)
        self._loading = context.layersToLoadOnCompletion().get(self._output)
        overwrite = self.overwrite_arguments(self._output, values, context)
        gsd_m = self.parameterAsDouble(values, "GSD", context)
        self._input = prepare_input(layer, self._area(layer, values, context), gsd_m, Path(self._output))
        self.credentials = self._input.raster.credentials
        self._provider = layer.dataProvider().clone() if self._input.download else None
        min_score = self.parameterAsDouble(values, "MIN_SCORE", context)
        return [
            *("detect", *self._input.raster.arguments, *self._input.area_arguments, "-o", self._output),
            *filter_arguments(min_score, self.parameterAsString(values, "CLASSES", context)),
            *self.model_arguments(values, context),
            *self.device_arguments(values, context),
            *overwrite,
        ]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        try:
            self._download(feedback)
            result = self.run_engine(feedback)
        finally:
            self._input.remove_area_file()
        feedback.pushInfo(describe_detection(result))
        return {"OUTPUT": self._output, "COUNT": sum(result["counts"].values())}

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Values:
        if self._loading is not None:
            # A run in the background makes the context forget what was asked of it while preparing.
            context.addLayerToLoadOnCompletion(self._output, self._loading)
            # The context keeps this layer, and hands the same one to the project.
            style_detections(QgsProcessingUtils.mapLayerFromString(self._output, context))
        return {}

    def _area(self, layer: QgsRasterLayer, values: Values, context: QgsProcessingContext) -> QgsGeometry | None:
        extent = self.parameterAsExtent(values, "EXTENT", context)
        source = self.parameterAsSource(values, "AREA", context)
        if source is not None and not extent.isEmpty():
            raise Refusal("Give an extent or polygons, not both.")
        if source is not None:
            return area_on(layer, [feature.geometry() for feature in source.getFeatures()], source.sourceCrs())
        if not extent.isEmpty():
            return area_on(layer, [QgsGeometry.fromRect(extent)], self.parameterAsExtentCrs(values, "EXTENT", context))
        return None

    def _download(self, feedback: QgsProcessingFeedback) -> None:
        download = self._input.download
        pixels = self._input.pixels
        if download is not None and pixels is not None:
            feedback.setProgressText(f"Downloading {download.describe()}")
            fetching = QgsRasterBlockFeedback()
            feedback.canceled.connect(fetching.cancel, Qt.ConnectionType.DirectConnection)
            fetching.progressChanged.connect(lambda percent: feedback.setProgress(percent))
            if warning := fetch(self._provider, download, pixels, fetching):
                feedback.pushWarning(warning)
