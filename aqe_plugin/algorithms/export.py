"""Exporting a review as Processing algorithms."""

from __future__ import annotations

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorLayer,
)

from aqe_plugin.algorithms.base import POLYGONS, EngineAlgorithm, Values
from aqe_plugin.algorithms.count import add_zone_parameters, read_zone_arguments
from aqe_plugin.export_formats import TRAINING_FORMATS, VECTOR_FORMATS, choice_arguments
from aqe_plugin.wording import describe_export


class _Export(EngineAlgorithm):
    def initAlgorithm(self, configuration: Values | None = None) -> None:
        self.addParameter(QgsProcessingParameterVectorLayer("INPUT", "Review (its detections layer)", [POLYGONS]))
        self.addOutput(QgsProcessingOutputNumber("COUNT", "Number of boxes written"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        self._review = self.review_file(values, "INPUT", context)
        self._output = self.parameterAsFileOutput(values, "OUTPUT", context)
        return ["export", self._review, "-o", self._output]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        result = self.run_engine(feedback)
        feedback.pushInfo(describe_export(result))
        return {"OUTPUT": result["output"], "COUNT": result["written"]}


class ExportResults(_Export):
    """Writes a review's boxes, except the rejected ones, in the format that the file's extension names.

    GeoJSON is in longitude and latitude, as RFC 7946 asks.
    """

    identifier = "exportresults"
    title = "Export results"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        super().initAlgorithm()
        number = QgsProcessingParameterNumber.Type.Double
        for parameter in (
            QgsProcessingParameterBoolean("REVIEWED", "Only boxes that were accepted, corrected or added", False),
            QgsProcessingParameterString("CLASSES", "Classes, with commas between", optional=True),
            QgsProcessingParameterNumber(
                "MIN_CONFIDENCE", "Least confidence of an unreviewed box", number, 0, False, 0, 1
            ),
            QgsProcessingParameterCrs("CRS", "CRS (the review's if empty)", optional=True),
            QgsProcessingParameterBoolean("CENTRES", "Write each box as a point", False),
        ):
            self.addParameter(parameter)
        add_zone_parameters(self, "Zones to name on each box")
        self.add_overwrite_parameter()
        filters = ";;".join(f"{name} (*{suffix})" for name, suffix in VECTOR_FORMATS.items())
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Results", filters))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        arguments = super().read_arguments(values, context)
        arguments += choice_arguments(
            reviewed=self.parameterAsBoolean(values, "REVIEWED", context),
            classes=self.parameterAsString(values, "CLASSES", context),
            min_confidence=self.parameterAsDouble(values, "MIN_CONFIDENCE", context),
            crs=self.parameterAsCrs(values, "CRS", context),
            centres=self.parameterAsBoolean(values, "CENTRES", context),
        )
        arguments += read_zone_arguments(self, values, context)
        return arguments + self.overwrite_arguments(self._output, values, context)


class ExportTrainingData(_Export):
    """Cuts a review's imagery into chips, as the model saw it, with the analyst's decisions as labels.

    Only in fully checked areas does empty ground count as background. The log says what was left out and why.
    """

    identifier = "exporttrainingdata"
    title = "Export training data"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        super().initAlgorithm()
        self.addParameter(QgsProcessingParameterEnum("FORMAT", "Format", list(TRAINING_FORMATS), defaultValue=0))
        self.addParameter(QgsProcessingParameterFolderDestination("OUTPUT", "New folder"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        chosen = list(TRAINING_FORMATS.values())[self.parameterAsEnum(values, "FORMAT", context)]
        arguments = super().read_arguments(values, context)
        return [*arguments, "--format", chosen, *self.use_review_rasters([self._review], context)]
