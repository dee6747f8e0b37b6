"""Retraining and evaluation as Processing algorithms."""

from __future__ import annotations

import json

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputString,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorLayer,
)

from aqe_plugin.algorithms.base import POLYGONS, EngineAlgorithm, Values
from aqe_plugin.errors import Refusal
from aqe_plugin.layer_files import saved_file


def _folder_parameter() -> QgsProcessingParameterFile:
    folder = QgsProcessingParameterFile.Behavior.Folder
    return QgsProcessingParameterFile("FOLDER", "Folder of labelled images", folder, optional=True)


def _class_field_parameter() -> QgsProcessingParameterString:
    return QgsProcessingParameterString("CLASS_FIELD", "Class field, for polygons that are no review", optional=True)


def _class_field_arguments(field: str) -> list[str]:
    return ["--class-field", field] if field else []


class Retrain(EngineAlgorithm):
    """Trains a new model from reviews or labelled images, keeping what the old one knows. A new class needs PyTorch.

    Part of the ground is held out, and the verdict says whether the new model beats the old one there. Give the new
    folder as the model of Detect objects, or add it on the panel's Models page.
    """

    identifier = "retrain"
    title = "Retrain a model"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        number = QgsProcessingParameterNumber.Type.Double
        self.addParameter(QgsProcessingParameterMultipleLayers("REVIEWS", "Reviews", POLYGONS, optional=True))
        self.addParameter(_folder_parameter())
        self.addParameter(_class_field_parameter())
        self.add_model_parameter("Model to start from")
        self.addParameter(QgsProcessingParameterNumber("MINUTES", "Minutes", number, 10, False, 0.1))
        self.add_device_parameter()
        self.addParameter(QgsProcessingParameterFolderDestination("OUTPUT", "New model's folder"))
        self.addOutput(QgsProcessingOutputString("VERDICT", "Verdict"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        data = sorted({saved_file(layer) for layer in self.parameterAsLayerList(values, "REVIEWS", context)})
        if folder := self.parameterAsFile(values, "FOLDER", context):
            data.append(folder)
        if not data:
            raise Refusal("Give at least one review or a folder of labelled images.")
        output = self.parameterAsFileOutput(values, "OUTPUT", context)
        minutes = self.parameterAsDouble(values, "MINUTES", context)
        return [
            *("retrain", *data, "-o", output, "--minutes", f"{minutes:g}"),
            *self.use_review_rasters(data, context),
            *_class_field_arguments(self.parameterAsString(values, "CLASS_FIELD", context)),
            *self.model_arguments(values, context),
            *self.device_arguments(values, context),
        ]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        result = self.run_engine(feedback)
        feedback.pushInfo(result["summary"])
        return {"OUTPUT": result["output"], "VERDICT": result["verdict"]}


class Evaluate(EngineAlgorithm):
    """Scores a model against a review or a folder of labelled images.

    The report is one HTML file: average precision by class, the angle's error and calibration, and the worst mistakes.
    """

    identifier = "evaluate"
    title = "Evaluate a model"

    def initAlgorithm(self, configuration: Values | None = None) -> None:
        self.addParameter(QgsProcessingParameterVectorLayer("REVIEW", "Review", [POLYGONS], optional=True))
        self.addParameter(_folder_parameter())
        self.addParameter(_class_field_parameter())
        self.add_model_parameter("Model")
        self.add_device_parameter()
        self.add_float32_parameter()
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Report", "HTML files (*.html)"))
        self.addOutput(QgsProcessingOutputString("SCORES", "Scores, as JSON"))

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        review = self.parameterAsVectorLayer(values, "REVIEW", context)
        folder = self.parameterAsFile(values, "FOLDER", context)
        if (review is None) == (not folder):
            raise Refusal("Give either a review or a folder of labelled images.")
        self._report = self.parameterAsFileOutput(values, "OUTPUT", context)
        data = folder or saved_file(review)
        return [
            *("evaluate", data, "--report", self._report),
            *self.use_review_rasters([data], context),
            *_class_field_arguments(self.parameterAsString(values, "CLASS_FIELD", context)),
            *self.model_arguments(values, context),
            *self.device_arguments(values, context),
        ]

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        return {"OUTPUT": self._report, "SCORES": json.dumps(self.run_engine(feedback)["scores"])}
