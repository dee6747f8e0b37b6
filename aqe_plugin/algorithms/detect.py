"""Detection as a Processing algorithm."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsGeometry,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingException,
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
from aqe_plugin.errors import Refusal
from aqe_plugin.imagery.area import area_on
from aqe_plugin.imagery.online import fetch
from aqe_plugin.imagery.search import finding_arguments, prepare_search
from aqe_plugin.review.style import style_detections
from aqe_plugin.wording import describe_detection


class Detect(EngineAlgorithm):
    """Finds objects in a raster as oriented boxes, each with a class, a score and the uncertainty of its angle.

    A GeoPackage output is a review: open it on the panel's Review page to check it. A CRS or bands set on the layer
    are honoured. Give an extent or polygons to search only part of the raster.

    An online layer needs an extent or polygons; its pixels are saved beside the output. Otherwise leave the resolution
    empty, and the one that suits the model is chosen.

    The supplied models are for academic, non-commercial use only.
    """

    identifier, title = "detect", "Detect objects"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        polygons, number = QgsProcessing.SourceType.TypeVectorPolygon, QgsProcessingParameterNumber.Type.Double
        self.addParameter(QgsProcessingParameterRasterLayer("INPUT", "Imagery"))
        self.addParameter(QgsProcessingParameterExtent("EXTENT", "Extent to search", optional=True))
        self.addParameter(QgsProcessingParameterFeatureSource("AREA", "Polygons to search", [polygons], optional=True))
        self.add_model_parameter("Model")
        self.addParameter(QgsProcessingParameterString("CLASSES", "Classes, with commas between", optional=True))
        self.addParameter(QgsProcessingParameterNumber("MIN_SCORE", "Minimum score", number, 0.3, False, 0.01, 1))
        self.addParameter(QgsProcessingParameterNumber("GSD", "Resolution in metres", number, None, True, 0))
        self.add_overwrite_parameter()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", "Detections", polygons))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Number of boxes"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        layer = self.parameterAsRasterLayer(values, "INPUT", context)
        if layer is None:
            raise Refusal(self.invalidRasterError(values, "INPUT"))
        self._output = self.parameterAsOutputLayer(values, "OUTPUT", context)
        self._loading = context.layersToLoadOnCompletion().get(self._output)
        gsd_m = self.parameterAsDouble(values, "GSD", context)
        self._search = prepare_search(layer, self._area(layer, values, context), gsd_m, Path(self._output))
        self._provider = layer.dataProvider().clone() if self._search.download else None
        min_score = self.parameterAsDouble(values, "MIN_SCORE", context)
        return [
            *("detect", *self._search.arguments, *self._search.area_arguments, "-o", self._output),
            *finding_arguments(min_score, self.parameterAsString(values, "CLASSES", context)),
            *self.model_arguments(values, context),
            *self.overwrite_arguments(values, context),
        ]

    def processAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        try:
            self._download(feedback)
            result = self.run_engine(feedback)
        except Refusal as refusal:
            raise QgsProcessingException(str(refusal)) from refusal
        finally:
            self._search.remove_area_file()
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
        download, pixels = self._search.download, self._search.pixels
        if download is not None and pixels is not None:
            feedback.setProgressText(f"Downloading {download.describe()}")
            fetching = QgsRasterBlockFeedback()
            feedback.canceled.connect(fetching.cancel, Qt.ConnectionType.DirectConnection)
            fetching.progressChanged.connect(lambda percent: feedback.setProgress(percent))
            if warning := fetch(self._provider, download, pixels, fetching):
                feedback.pushWarning(warning)
