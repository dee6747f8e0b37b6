"""Comparing two dates as a Processing algorithm."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterVectorDestination,
    QgsProcessingParameterVectorLayer,
    QgsProcessingUtils,
)

from aqe_plugin.algorithms.base import POLYGONS, EngineAlgorithm, Values
from aqe_plugin.aqe_contract.changes import CHANGE_COLOURS
from aqe_plugin.change.layer import describe_changes, set_up


class Compare(EngineAlgorithm):
    """Tells which objects stayed, moved, are gone or are new between two reviews of the same ground.

    The shift between the two rasters is removed, and nothing is called gone or new before its spot has been looked at
    in the other date's imagery. Ground that only one date saw is unsure.
    """

    identifier = "compare"
    title = "Compare two dates"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        for name, title in (("BEFORE", "Earlier review"), ("AFTER", "Later review")):
            self.addParameter(QgsProcessingParameterVectorLayer(name, f"{title} (its detections layer)", [POLYGONS]))
        self.add_overwrite_parameter()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", "Changes", POLYGONS))
        for change in CHANGE_COLOURS:
            self.addOutput(QgsProcessingOutputNumber(change.upper(), f"Number {change}"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        self._reviews = [self.review_file(values, name, context) for name in ("BEFORE", "AFTER")]
        self._output = self.parameterAsOutputLayer(values, "OUTPUT", context)
        self._loading = context.layersToLoadOnCompletion().get(self._output)
        return [
            *("compare", *self._reviews, "-o", self._output),
            *self.overwrite_arguments(self._output, values, context),
            *self.use_review_rasters(self._reviews, context),
        ]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        result = self.run_engine(feedback)
        feedback.pushInfo(describe_changes(result))
        return {"OUTPUT": self._output, **{change.upper(): count for change, count in result["counts"].items()}}

    def postProcessAlgorithm(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> Values:
        if self._loading is not None:
            layer = QgsProcessingUtils.mapLayerFromString(self._output, context)
            set_up(layer, *map(Path, self._reviews))
            self._loading.name = layer.name()
            self._loading.forceName = True
            context.addLayerToLoadOnCompletion(self._output, self._loading)
        return {}
