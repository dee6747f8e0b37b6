"""Learning from a review's decisions as a Processing algorithm."""

from __future__ import annotations

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterVectorLayer,
)

from aqe_plugin.algorithms.base import POLYGONS, EngineAlgorithm, Values


class Learn(EngineAlgorithm):
    """Writes a copy of a review in which the confidence of each undecided box has learnt from the decisions.

    Boxes that look like rejected ones sink, and those that look like accepted ones rise.
    """

    identifier = "learn"
    title = "Learn from a review"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        self.addParameter(QgsProcessingParameterVectorLayer("INPUT", "Review (its detections layer)", [POLYGONS]))
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Copy", "GeoPackage (*.gpkg)"))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Number of boxes updated"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        review = self.review_file(values, "INPUT", context)
        output = self.parameterAsFileOutput(values, "OUTPUT", context)
        return ["learn", review, "-o", output, *self.use_review_rasters([review], context)]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        result = self.run_engine(feedback)
        return {"OUTPUT": result["output"], "COUNT": result["updated"]}
