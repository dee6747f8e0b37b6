"""The page that sets the engine up, shown in place of Detect until there is one."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QCheckBox, QFileDialog, QVBoxLayout, QWidget

from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.engine_client.environment import engine_python, python_in, remember_engine_python
from aqe_plugin.engine_client.installer import (
    Step,
    finish_installing,
    install_steps,
    installed_version,
    own_engine_is_outdated,
    plugin_version,
)
from aqe_plugin.engine_client.machine import PYTHON_VERSION
from aqe_plugin.engine_client.process import EngineTask, ProcessTask
from aqe_plugin.widgets import Text, button


class _State(NamedTuple):
    heading: str
    text: str
    action: str


class SetupPage(QWidget):
    done = pyqtSignal()

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self.heading = Text(bold=True)
        self.state = Text()
        self.install_button = button("Set up the engine", lambda: self.install(torch=self.keep_torch.isChecked()))
        self.keep_torch = QCheckBox("Keep PyTorch", visible=False)
        self.torch_button = button("Add PyTorch", lambda: self.install(torch=True))
        self._torch_note = Text(
            "Retraining and graphics cards need PyTorch. The build that suits this computer is chosen: "
            "about 200 MB, or 3 GB for an NVIDIA card.",
            small=True,
        )
        self.offline = QCheckBox("Install offline, from a folder of wheels")
        self.existing_button = button("Use an existing environment…", self._choose_existing)
        self.back_button = button("Back", self.done.emit)
        self.panel = TaskPanel()
        self._choices = QWidget()
        choices = QVBoxLayout(self._choices)
        choices.setContentsMargins(0, 0, 0, 0)
        for widget in (self.install_button, self.keep_torch, self.torch_button, self._torch_note):
            choices.addWidget(widget)
        for widget in (self.offline, self.existing_button, self.back_button):
            choices.addWidget(widget)
        layout = QVBoxLayout(self)
        for widget in (self.heading, self.state, self._choices, self.panel):
            layout.addWidget(widget)
        layout.addStretch()
        layout.addWidget(Text("The supplied models are for academic, non-commercial use only.", small=True))
        self.panel.busy_changed.connect(self._choices.setDisabled)
        engine.changed.connect(self._refresh)
        self._refresh()

    @property
    def outdated(self) -> bool:
        """Whether the engine is of another release than the plugin, and so may not understand it."""
        return own_engine_is_outdated() or self._engine.facts.get("version") not in (None, plugin_version())

    def install(self, torch: bool) -> None:
        wheels = None
        if self.offline.isChecked():
            if not (chosen := QFileDialog.getExistingDirectory(self, "Folder of wheels")):
                return
            wheels = Path(chosen)
        with self.panel.attempt():
            # Windows cannot replace a library that a waiting engine has loaded.
            self._engine.keep_warm(False)
            self._next_step(install_steps(torch, wheels))

    def _choose_existing(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Python environment that has aqe-detector"):
            with self.panel.attempt():
                self._check_and_use(python_in(Path(chosen)))

    def _next_step(self, steps: Iterator[Step]) -> None:
        step = next(steps, None)
        if step is None:
            self._use(finish_installing())
        else:
            task = ProcessTask(step.command, step.variables, self)
            self.panel.follow(task, step.title, lambda _: self._next_step(steps))
            task.failed.connect(lambda message: self._offer_retry(step, message))

    def _offer_retry(self, step: Step, message: str) -> None:
        if self.offline.isChecked():
            causes = f"the folder of wheels, that Python {PYTHON_VERSION} is installed,"
        else:
            causes = "the connection, the proxy in QGIS's options"
        advice = f"Check {causes} and the disk's free space." if step.downloads else "The reason is below."
        self.panel.error.say(f"{step.title} failed. {advice}")
        self.panel.notes.say(message)
        if not self.torch_button.isVisible():
            self.install_button.setText("Try again")

    def _check_and_use(self, python: Path) -> None:
        task = EngineTask(str(python), self)
        task.send(["doctor"])
        self.panel.follow(task, "Checking the engine", lambda _: self._use(python))

    def _use(self, python: Path) -> None:
        remember_engine_python(python)
        self._engine.reconnect()
        self.done.emit()

    def _refresh(self) -> None:
        facts = self._engine.facts
        ready = bool(self._engine.models) and not self.outdated
        state = self._state(ready)
        self.heading.say(state.heading)
        self.state.say(state.text)
        self.install_button.setText(state.action)
        self._choices.setVisible(bool(state.action))
        self.back_button.setVisible(ready)
        has_torch = installed_version("torch") is not None
        if self.keep_torch.isVisibleTo(self._choices) != has_torch:
            self.keep_torch.setVisible(has_torch)
            self.keep_torch.setChecked(has_torch)
        for widget in (self.torch_button, self._torch_note):
            widget.setVisible(ready and bool(facts) and not facts["torch"])

    def _state(self, ready: bool) -> _State:
        if self.outdated:
            text = "It is from another release. It is replaced only once the new one works, and your models stay."
            return _State("The engine needs an update", text, "Update the engine")
        if ready:
            return _State("The engine is ready", engine_python(), "Install it again")
        if self._engine.problem:
            return _State("The engine does not start", self._engine.problem, "Set up the engine")
        if engine_python():
            return _State("Starting the engine…", "", "")
        text = (
            "The detector runs in a Python environment of its own, so it cannot disturb QGIS. "
            "Setting it up downloads about 200 MB, once. Your imagery never leaves this computer."
        )
        return _State("One step before the first search", text, "Set up the engine")
