"""What every algorithm shares: its texts, and running the engine with Processing's progress and cancel."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterString,
)
from qgis.PyQt.QtGui import QIcon

from aqe_plugin.engine.environment import engine_python
from aqe_plugin.engine.process import EngineJob, shell_line
from aqe_plugin.errors import Refusal
from aqe_plugin.paths import ICON
from aqe_plugin.wording import describe_progress

Values = dict[str, Any]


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

    def prepareAlgorithm(self, values: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> bool:
        try:
            if not engine_python():
                raise Refusal("There is no engine yet. Open the AQE Detector panel to set it up, or set AQE_PYTHON.")
            self.arguments = self.read_arguments(values, context)
        except (Refusal, OSError) as error:
            raise QgsProcessingException(str(error)) from error
        return True

    def read_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        """The engine's arguments. This runs on the main thread, the only one that may touch layers."""
        raise NotImplementedError

    def add_model_parameter(self, title: str) -> None:
        description = f"{title} (name or folder; the default if empty)"
        self.addParameter(QgsProcessingParameterString("MODEL", description, optional=True))

    def model_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        model = self.parameterAsString(values, "MODEL", context)
        return ["--model", model] if model else []

    def add_overwrite_parameter(self) -> None:
        self.addParameter(QgsProcessingParameterBoolean("OVERWRITE", "Overwrite the output if it exists", False))

    def overwrite_arguments(self, values: Values, context: QgsProcessingContext) -> list[str]:
        return ["--overwrite"] if self.parameterAsBoolean(values, "OVERWRITE", context) else []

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
        job = EngineJob(engine_python())
        job.progressed.connect(show_progress)
        job.noted.connect(lambda message: feedback.pushInfo(message))
        job.warned.connect(lambda message: feedback.pushWarning(message))
        job.succeeded.connect(results.append)
        job.failed.connect(errors.append)
        job.send(self.arguments)
        job.wait(feedback.isCanceled)
        if not results:
            raise QgsProcessingException(errors[-1])
        return results[0]
