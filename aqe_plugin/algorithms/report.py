"""Writing a report as a Processing algorithm."""

from __future__ import annotations

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorLayer,
)

from aqe_plugin.algorithms.base import POLYGONS, EngineAlgorithm, Values


class Report(EngineAlgorithm):
    """Writes one web page to print or hand over: a map, counts, changes, sizes, directions and examples.

    The page holds its own pictures, and names no folder of this computer.
    """

    identifier = "report"
    title = "Write a report"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        for parameter in (
            QgsProcessingParameterVectorLayer("INPUT", "Review (its detections layer)", [POLYGONS]),
            QgsProcessingParameterFeatureSource("ZONES", "Zones", [POLYGONS], optional=True),
            QgsProcessingParameterField("ZONE_FIELD", "Field that names a zone", None, "ZONES", optional=True),
            QgsProcessingParameterVectorLayer("BEFORE", "Earlier review, for changes", [POLYGONS], optional=True),
            QgsProcessingParameterString("TITLE", "Title", optional=True),
        ):
            self.addParameter(parameter)
        self.add_overwrite_parameter()
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Report", "HTML files (*.html)"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        reviews = [self.review_file(values, "INPUT", context)]
        self._output = self.parameterAsFileOutput(values, "OUTPUT", context)
        title = self.parameterAsString(values, "TITLE", context)
        arguments = ["report", reviews[0], "-o", self._output, f"--title={title}"]
        if values.get("BEFORE"):
            reviews.append(self.review_file(values, "BEFORE", context))
            arguments += ["--before", reviews[1]]
        if values.get("ZONES"):
            # Always a copy, which has one layer, and the layer's filter, selection, CRS and unsaved edits.
            zones = self.parameterAsCompatibleSourceLayerPath(values, "ZONES", context, [], "gpkg")
            arguments += ["--zones", zones, f"--zone-field={self.parameterAsString(values, 'ZONE_FIELD', context)}"]
        arguments += self.overwrite_arguments(self._output, values, context)
        return arguments + self.use_review_rasters(reviews, context)

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        self.run_engine(feedback)
        return {"OUTPUT": self._output}
