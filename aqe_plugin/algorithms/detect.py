"""Detection as a Processing algorithm."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsGeometry,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDateTime,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameters,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
    QgsProcessingUtils,
    QgsRasterLayer,
)
from qgis.PyQt.QtCore import Qt

from aqe_plugin.algorithms.base import EngineAlgorithm, UnreadableRaster, Values
from aqe_plugin.aqe_contract.addresses import redacted
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.detection import DEFAULT_MIN_SCORE, date_arguments, filter_arguments, prepare_input
from aqe_plugin.inputs.imagery import Imagery, SearchArea
from aqe_plugin.inputs.rasters import has_secrets, layer_title
from aqe_plugin.inputs.saving import save_all
from aqe_plugin.review.style import style_detections
from aqe_plugin.wording import describe_detection


class _RasterParameter(QgsProcessingParameterRasterLayer):
    """Keeps a raster's secrets out of Processing's log and history, and out of the commands that its dialog copies."""

    def checkValueIsAcceptable(self, value: Any, context: QgsProcessingContext | None = None) -> bool:
        return _is_folder(value) or super().checkValueIsAcceptable(value, context)

    def valueAsPythonString(self, value: Any, context: QgsProcessingContext) -> str:
        name = _public_name(value, context)
        return repr(name) if name else super().valueAsPythonString(value, context)

    def valueAsJsonObject(self, value: Any, context: QgsProcessingContext) -> Any:
        return _public_name(value, context) or super().valueAsJsonObject(value, context)

    def valueAsString(self, value: Any, context: QgsProcessingContext) -> tuple[str, bool]:
        name = _public_name(value, context)
        return (name, True) if name else super().valueAsString(value, context)


class _RastersParameter(QgsProcessingParameterMultipleLayers):
    """Does the same for several."""

    def valueAsPythonString(self, value: Any, context: QgsProcessingContext) -> str:
        names = _public_names(value, context)
        return repr(names) if names else super().valueAsPythonString(value, context)

    def valueAsJsonObject(self, value: Any, context: QgsProcessingContext) -> Any:
        return _public_names(value, context) or super().valueAsJsonObject(value, context)

    def valueAsString(self, value: Any, context: QgsProcessingContext) -> tuple[str, bool]:
        names = _public_names(value, context)
        return (",".join(names), True) if names else super().valueAsString(value, context)

    def valueAsStringList(self, value: Any, context: QgsProcessingContext) -> tuple[list[str], bool]:
        names = _public_names(value, context)
        return (names, True) if names else super().valueAsStringList(value, context)


def _is_folder(value: Any) -> bool:
    return isinstance(value, str) and os.path.isdir(value)  # noqa: PTH112 (which no address is too long for)


def _public_names(value: Any, context: QgsProcessingContext) -> list[str]:
    """Return what to call some rasters if any has secrets, and otherwise nothing."""
    items = value if isinstance(value, list) else [value]
    names = [_public_name(item, context) for item in items]
    plain = [item.source() if isinstance(item, QgsRasterLayer) else item for item in items]
    return [name or source for name, source in zip(names, plain)] if any(names) else []


def _public_name(value: Any, context: QgsProcessingContext) -> str:
    """Return what to call a raster whose source has secrets, and an empty string for any other."""
    layer = QgsProcessingUtils.mapLayerFromString(value, context, False) if isinstance(value, str) else value
    if isinstance(layer, QgsRasterLayer):
        return layer_title(layer) if has_secrets(layer.source()) else ""
    return redacted(value) if isinstance(value, str) and has_secrets(value) else ""


class Detect(EngineAlgorithm):
    """Finds objects in a raster as oriented boxes, each with a class, a score and the uncertainty of its angle.

    Give one layer, several layers or a folder. Tiles that touch are searched as one scene.

    A GeoPackage output is a review: open it on the panel's Review page to check it. A CRS or bands set on the layer
    are honoured. Give an extent or polygons to search only part of the raster.

    An online layer needs an extent or polygons. Its pixels are saved beside the output, as are those of a format that
    only QGIS reads. Otherwise leave the resolution empty, and the one that suits the model is chosen.

    The supplied models are for academic, non-commercial use only.
    """

    identifier = "detect"
    title = "Detect objects"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        polygons = QgsProcessing.SourceType.TypeVectorPolygon
        number = QgsProcessingParameterNumber.Type.Double
        rasters = QgsProcessing.SourceType.TypeRaster
        folder = QgsProcessingParameterFile.Behavior.Folder
        day = QgsProcessingParameterDateTime.Type.Date
        self.addParameter(_RasterParameter("INPUT", "Imagery", optional=True))
        self.addParameter(_RastersParameter("LAYERS", "Or several layers", rasters, optional=True))
        self.addParameter(QgsProcessingParameterFile("FOLDER", "Or a folder of rasters", folder, optional=True))
        self.addParameter(QgsProcessingParameterDateTime("DATE", "Date taken, if not the file's", day, optional=True))
        self.addParameter(QgsProcessingParameterExtent("EXTENT", "Extent to search", optional=True))
        self.addParameter(QgsProcessingParameterFeatureSource("AREA", "Polygons to search", [polygons], optional=True))
        self.add_model_parameter("Model")
        self.addParameter(QgsProcessingParameterString("CLASSES", "Classes, with commas between", optional=True))
        min_score = QgsProcessingParameterNumber(
            "MIN_SCORE", "Minimum score", number, DEFAULT_MIN_SCORE, False, 0.01, 1
        )
        self.addParameter(min_score)
        self.addParameter(QgsProcessingParameterNumber("GSD", "Resolution in metres", number, None, True, 0))
        self.addParameter(QgsProcessingParameterBoolean("SECOND_LOOK", "Take a second look, and find fronts", True))
        self.add_device_parameter()
        self.add_float32_parameter()
        self.add_overwrite_parameter()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", "Detections", polygons))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Number of boxes"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        imagery = self._imagery(values, context)
        day = QgsProcessingParameters.parameterAsDate(self.parameterDefinition("DATE"), values, context)
        date = date_arguments(day.toString(Qt.DateFormat.ISODate))
        self._output = self.parameterAsOutputLayer(values, "OUTPUT", context)
        self._loading = context.layersToLoadOnCompletion().get(self._output)
        overwrite = self.overwrite_arguments(self._output, values, context)
        gsd_m = self.parameterAsDouble(values, "GSD", context)
        self._input = prepare_input(imagery, self._area(imagery, values, context), gsd_m, Path(self._output))
        self.credentials = self._input.credentials
        min_score = self.parameterAsDouble(values, "MIN_SCORE", context)
        self._options = [
            *(*self._input.options, *self._input.area_arguments, "-o", self._output, *date),
            *filter_arguments(min_score, self.parameterAsString(values, "CLASSES", context)),
            *self.model_arguments(values, context),
            "--second-look" if self.parameterAsBoolean(values, "SECOND_LOOK", context) else "--no-second-look",
            *self.device_arguments(values, context),
            *overwrite,
        ]
        return ["detect", *self._input.rasters, *self._options]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        try:
            result = self._search(feedback)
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

    def _imagery(self, values: Values, context: QgsProcessingContext) -> Imagery:
        given = [name for name in ("INPUT", "LAYERS", "FOLDER") if values.get(name)]
        if len(given) != 1:
            raise Refusal("Give the imagery in one way: as a layer, as several layers or as a folder.")
        if given == ["FOLDER"] or _is_folder(values.get("INPUT")):
            return Imagery(folder=Path(self.parameterAsFile(values, given[0], context)).absolute())
        if given == ["INPUT"]:
            if (layer := self.parameterAsRasterLayer(values, "INPUT", context)) is None:
                raise Refusal(self.invalidRasterError(values, "INPUT"))
            return Imagery([layer])
        layers = self.parameterAsLayerList(values, "LAYERS", context)
        expected = len(values["LAYERS"]) if isinstance(values["LAYERS"], list) else 1
        if sum(isinstance(layer, QgsRasterLayer) for layer in layers) < max(expected, len(layers)):
            raise Refusal("Some of the layers cannot be loaded as rasters. Check their paths.")
        return Imagery(layers)

    def _area(self, imagery: Imagery, values: Values, context: QgsProcessingContext) -> SearchArea | None:
        extent = self.parameterAsExtent(values, "EXTENT", context)
        source = self.parameterAsSource(values, "AREA", context)
        if source is not None and not extent.isEmpty():
            raise Refusal("Give an extent or polygons, not both.")
        if source is not None:
            return imagery.area([feature.geometry() for feature in source.getFeatures()], source.sourceCrs())
        if not extent.isEmpty():
            return imagery.area([QgsGeometry.fromRect(extent)], self.parameterAsExtentCrs(values, "EXTENT", context))
        return None

    def _search(self, feedback: QgsProcessingFeedback) -> Values:
        self._save_pixels(feedback)
        try:
            return self.run_engine(feedback)
        except UnreadableRaster as refusal:
            if not self._input.hand_over(str(refusal)):
                raise
        self.arguments = ["detect", *self._input.rasters, *self._options]
        return self._search(feedback)

    def _save_pixels(self, feedback: QgsProcessingFeedback) -> None:
        if pixels := self._input.pixels:
            feedback.setProgressText(f"{pixels[0].stage.capitalize()}…")
            warning = save_all(pixels, feedback)
            if feedback.isCanceled():
                raise Refusal("Cancelled.")
            for note in self._input.notes:
                feedback.pushInfo(note)
            if warning:
                feedback.pushWarning(warning)
