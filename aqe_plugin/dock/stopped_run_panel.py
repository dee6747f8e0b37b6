"""The offer to go on with a run that was stopped, or whose merge was."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QVBoxLayout, QWidget

from aqe_plugin.dock.runs import Run
from aqe_plugin.widgets import Text, button, row


class StoppedRunPanel(QWidget):
    """Each signal carries the Run."""

    continue_wanted = pyqtSignal(object)
    open_wanted = pyqtSignal(object)
    discard_wanted = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._run: Run | None = None
        self.text = Text()
        self.continue_button = button("", lambda: self.continue_wanted.emit(self._run))
        self.open_button = button("Open on its own", lambda: self.open_wanted.emit(self._run))
        self.discard_button = button("Discard", lambda: self.discard_wanted.emit(self._run))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.text)
        layout.addWidget(row(self.continue_button, self.open_button, self.discard_button))

    def offer(self, run: Run | None) -> None:
        self._run = run
        self.setVisible(run is not None)
        if run is not None:
            finished = run.awaits_merge
            state = "is done, but not merged into it" if finished else "stopped part of the way"
            self.text.say(f"The search for {Path(run.review).name} {state}.")
            self.continue_button.setText("Merge" if finished else "Continue")
            self.open_button.setVisible(finished)
