"""The panel's view of the engine: what it has, and a warm process for the next task."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsSettings
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from aqe_plugin.engine_client.environment import engine_python
from aqe_plugin.engine_client.process import EngineTask

_MODEL_SETTING = "aqe_detector/model"


class EngineClient(QObject):
    """`models` and `facts` are the results of `aqe models` and `aqe doctor`, empty until they answer."""

    changed = pyqtSignal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.models: list[dict[str, Any]] = []
        self.facts: dict[str, Any] = {}
        self.problem = ""
        self.spare: EngineTask | None = None
        self._warm = False
        # The delay leaves the cores to QGIS while it draws the last task's result.
        self._rewarm = QTimer(self, singleShot=True, interval=700, timeout=self._start_spare)

    @property
    def model(self) -> dict[str, Any]:
        """The model that the analyst last chose, else the engine's default."""
        chosen = QgsSettings().value(_MODEL_SETTING, "")
        return max(self.models, key=lambda model: (model["path"] == chosen, model["default"]))

    def use_model(self, path: str) -> None:
        QgsSettings().setValue(_MODEL_SETTING, path)
        self.changed.emit()

    def run(self, arguments: list[str], credentials: dict[str, str] | None = None) -> EngineTask:
        """Start a command. Credentials go into the environment, so they need a process of their own."""
        if credentials or self.spare is None:
            task = EngineTask(engine_python(), self, credentials)
        else:
            task = self.spare
            task.failed.disconnect(self._drop_spare)
            self.spare = None
        task.destroyed.connect(self._rewarm.start)
        task.send(arguments)
        return task

    def keep_warm(self, warm: bool) -> None:
        """Hold a process that has loaded its libraries, which takes longer than a small task does."""
        self._warm = warm
        if warm:
            self._rewarm.start()
        else:
            self._drop_spare()

    def reconnect(self) -> None:
        """Find out afresh what the engine has, after it was installed or changed."""
        self._drop_spare()
        self.models = []
        self.facts = {}
        self.problem = ""
        if engine_python():
            self.list_models()
        self.changed.emit()

    def list_models(self) -> None:
        task = self.run(["models"])
        task.succeeded.connect(self._take_models)
        task.failed.connect(self._take_problem)

    def _take_models(self, result: dict[str, Any]) -> None:
        self.models = result["models"]
        self.changed.emit()
        if not self.facts:
            task = self.run(["doctor"])
            task.succeeded.connect(self._take_facts)
            task.failed.connect(self._take_problem)

    def _take_facts(self, result: dict[str, Any]) -> None:
        self.facts = result
        self.changed.emit()

    def _take_problem(self, message: str) -> None:
        self.models = []
        self.problem = message
        self.changed.emit()

    def _start_spare(self) -> None:
        if self._warm and self.models and self.spare is None:
            self.spare = EngineTask(engine_python(), self)
            self.spare.failed.connect(self._drop_spare)

    def _drop_spare(self) -> None:
        spare = self.spare
        self.spare = None
        if spare is not None:
            spare.abandon()
