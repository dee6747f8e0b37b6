"""The page that sets the engine up, shown in place of Detect until there is one."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QCheckBox, QFileDialog, QVBoxLayout, QWidget

from aqe_plugin.dock.job_panel import JobPanel
from aqe_plugin.engine.client import Engine
from aqe_plugin.engine.environment import engine_python, python_in, remember_engine_python
from aqe_plugin.engine.install import Step, install_steps, own_environment, plugin_version
from aqe_plugin.engine.process import EngineJob, ProcessJob
from aqe_plugin.widgets import Text, button


class SetupPage(QWidget):
    done = pyqtSignal()

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        self.heading, self.state = Text(bold=True), Text()
        self.install_button = button("Set up the engine", lambda: self.install(torch=False))
        self.torch_button = button("Add PyTorch", lambda: self.install(torch=True))
        self._torch_note = Text(
            "Retraining and graphics cards need PyTorch. The build that suits this computer is chosen: "
            "about 200 MB, or 3 GB for an NVIDIA card.",
            small=True,
        )
        self.offline = QCheckBox("Install offline, from a folder of wheels")
        self.existing_button = button("Use an existing environment…", self._choose_existing)
        self.back_button = button("Back", self.done.emit)
        self.panel = JobPanel()
        self._choices = QWidget()
        choices = QVBoxLayout(self._choices)
        choices.setContentsMargins(0, 0, 0, 0)
        for widget in (self.install_button, self.torch_button, self._torch_note, self.offline, self.existing_button):
            choices.addWidget(widget)
        choices.addWidget(self.back_button)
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
        """Whether the plugin has been upgraded since it installed its engine."""
        version = self._engine.facts.get("version")
        return version not in (None, plugin_version()) and own_environment() in Path(engine_python()).parents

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
                self._adopt(python_in(Path(chosen)))

    def _next_step(self, steps: Iterator[Step]) -> None:
        step = next(steps, None)
        if step is None:
            self._adopt(python_in(own_environment()))
        else:
            job = ProcessJob(step.command, step.variables, self)
            self.panel.follow(job, step.title, lambda _: self._next_step(steps))
            job.failed.connect(lambda message: self._offer_retry(step, message))

    def _offer_retry(self, step: Step, message: str) -> None:
        check = "the folder of wheels" if self.offline.isChecked() else "the connection, the proxy in QGIS's options"
        self.panel.error.say(f"{step.title} failed. Check {check} and the disk's free space.")
        self.panel.notes.say(message)
        if not self.torch_button.isVisible():
            self.install_button.setText("Try again")

    def _adopt(self, python: Path) -> None:
        """An engine is used only once it has answered, so a failed set-up leaves the earlier one in place."""

        def use(_: object) -> None:
            remember_engine_python(python)
            self._engine.reconnect()
            self.done.emit()

        job = EngineJob(str(python), self)
        job.send(["doctor"])
        self.panel.follow(job, "Checking the engine", use)

    def _refresh(self) -> None:
        engine = self._engine
        ready = bool(engine.models) and not self.outdated
        if self.outdated:
            heading, state, action = "The engine needs an update", "It is from another release.", "Update the engine"
        elif ready:
            heading, state, action = "The engine is ready", engine_python(), "Install it again"
        elif engine.problem:
            heading, state, action = "The engine does not start", engine.problem, "Set up the engine"
        elif engine_python():
            heading, state, action = "Starting the engine…", "", ""
        else:
            heading, action = "One step before the first search", "Set up the engine"
            state = (
                "The detector runs in a Python environment of its own, so it cannot disturb QGIS. "
                "Setting it up downloads about 200 MB, once. Your imagery never leaves this computer."
            )
        self.heading.say(heading)
        self.state.say(state)
        self.install_button.setText(action)
        self._choices.setVisible(bool(action))
        self.back_button.setVisible(ready)
        for widget in (self.torch_button, self._torch_note):
            widget.setVisible(ready and bool(engine.facts) and not engine.facts["torch"])
