"""What every algorithm shares: its texts, and running the engine with Processing's progress and cancel."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterString,
    QgsProject,
)
from qgis.PyQt.QtGui import QIcon

from aqe_plugin.aqe_contract.addresses import redacted
from aqe_plugin.devices import DEVICES, FLOAT32_HELP, device_arguments
from aqe_plugin.engine_client.environment import engine_python
from aqe_plugin.engine_client.installer import own_engine_is_outdated
from aqe_plugin.engine_client.process import EngineTask, shell_line
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import refuse_if_loaded, saved_file
from aqe_plugin.paths import ICON
from aqe_plugin.wording import describe_progress

Values = dict[str, Any]
POLYGONS = QgsProcessing.SourceType.TypeVectorPolygon


class UnreadableRaster(Refusal):
    """The engine could not begin on its raster."""


class EngineAlgorithm(QgsProcessingAlgorithm):
    """A subclass's docstring is its help."""

    identifier: str
    title: str

    def name(self) -> str:
        return self.identifier

    def displayName(self) -> str:
        return self.title

    def shortHelpString(self) -> str:
        return "\n".join(" ".join(paragraph.split()) for paragraph in str(self.__doc__).split("\n\n"))

    def icon(self) -> QIcon:
        return QIcon(str(ICON))

    def createInstance(self) -> EngineAlgorithm:
        return type(self)()

    def checkParameterValues(self, values: Values, context: QgsProcessingContext) -> tuple[bool, str]:
        are_valid, message = super().checkParameterValues(values, context)
        return are_valid, redacted(message)

    def prepareAlgorithm(self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> bool:
        self.credentials: dict[str, str] = {}
        # Raised from here, it would reach a script only as "There were errors executing the algorithm".
        self._refusal: Exception | None = None
        try:
            if not engine_python():
                raise Refusal("There is no engine yet. Open the AQE Detector panel to set it up, or set AQE_PYTHON.")
            if own_engine_is_outdated():
                raise Refusal("The engine is from another release. Open the AQE Detector panel to update it.")
            self.arguments = self.read_arguments(values, context)
        except (Refusal, OSError) as error:
            self._refusal = error
        return True

    def processAlgorithm(
        self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        try:
            if self._refusal is not None:
                raise self._refusal
            return self.produce_outputs(feedback)
        except (Refusal, OSError) as error:
            # The cause would be printed too, with any secret in it.
            raise QgsProcessingException(redacted(str(error))) from None

    def produce_outputs(self, feedback: QgsProcessingFeedback) -> Values:
        """Run the engine, on any thread, and return the algorithm's outputs."""
        raise NotImplementedError

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        """Return the engine's arguments and set `credentials`, on the main thread, which alone may touch layers."""
        raise NotImplementedError

    def add_model_parameter(self, title: str) -> None:
        description = f"{title} (name or folder; the default if empty)"
        self.addParameter(QgsProcessingParameterString("MODEL", description, optional=True))

    def model_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        model = self.parameterAsString(values, "MODEL", context)
        return ["--model", model] if model else []

    def review_file(self, values: Values, name: str, context: QgsProcessingContext) -> str:
        layer = self.parameterAsVectorLayer(values, name, context)
        if layer is None:
            raise Refusal(self.invalidSourceError(values, name))
        return saved_file(layer)

    def add_overwrite_parameter(self) -> None:
        self.addParameter(QgsProcessingParameterBoolean("OVERWRITE", "Overwrite the output if it exists", False))

    def overwrite_arguments(self, output: str, values: Values, context: QgsProcessingContext) -> list[str]:
        """The file itself is left to the engine, which refuses to replace one that holds a person's work."""
        if not self.parameterAsBoolean(values, "OVERWRITE", context):
            return []
        refuse_if_loaded(Path(output), _project(context))
        return ["--overwrite"]

    def add_device_parameter(self) -> None:
        self.addParameter(QgsProcessingParameterEnum("DEVICE", "Device", list(DEVICES), defaultValue=0))

    def add_float32_parameter(self) -> None:
        parameter = QgsProcessingParameterBoolean("FLOAT32", "Compute in float32", False)
        parameter.setHelp(FLOAT32_HELP)
        self.addParameter(parameter)

    def device_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        choice = self.parameterAsEnum(values, "DEVICE", context)
        return device_arguments(choice, self.parameterAsBoolean(values, "FLOAT32", context))

    def use_review_rasters(self, reviews: list[str], context: QgsProcessingContext) -> list[str]:
        """Take the credentials of the project's layers that the reviews need, and return their arguments."""
        rasters = review_rasters(map(Path, reviews), _project(context))
        self.credentials = rasters.credentials
        return rasters.arguments

    def run_engine(self, feedback: QgsProcessingFeedback) -> Values:
        """The command's result event."""
        results: list[Values] = []
        errors = ["Cancelled."]
        stage = ""

        def show_progress(event: Values) -> None:
            nonlocal stage
            if event["stage"] != stage:
                stage = event["stage"]
                feedback.setProgressText(describe_progress(event))
            feedback.setProgress(100 * event["done"] / (event["total"] or 1))

        feedback.pushCommandInfo(shell_line(["aqe", *self.arguments]))
        task = EngineTask(engine_python(), credentials=self.credentials)
        task.progressed.connect(show_progress)
        task.noted.connect(lambda message: feedback.pushInfo(message))
        task.warned.connect(lambda message: feedback.pushWarning(message))
        task.succeeded.connect(results.append)
        task.failed.connect(errors.append)
        task.send(self.arguments)
        task.wait(feedback.isCanceled)
        if not results:
            raise (UnreadableRaster if task.could_not_read else Refusal)(errors[-1])
        return results[0]


def _project(context: QgsProcessingContext) -> QgsProject:
    return context.project() or QgsProject.instance()
