"""A task's progress, its Cancel button, and what it had to say."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QProgressBar, QVBoxLayout, QWidget

from aqe_plugin.errors import Refusal
from aqe_plugin.task import Task
from aqe_plugin.widgets import AMBER, RED, Text, banner, button, row
from aqe_plugin.wording import describe_progress


class TaskPanel(QWidget):
    busy_changed = pyqtSignal(bool)
    _succeeded = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self.task: Task | None = None
        self.bar = QProgressBar()
        self.cancel_button = button("Cancel", self.cancel)
        self.status = Text()
        self.error = banner(RED)
        self.warnings = banner(AMBER)
        self.notes = Text(small=True)
        self._progress = row(self.bar, self.cancel_button)
        self._progress.hide()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self._progress, self.status, self.error, self.warnings, self.notes):
            layout.addWidget(widget)
        # What follows a task may run an event loop, in which the task is deleted: it must not be on the stack then.
        self._succeeded.connect(self._end, Qt.ConnectionType.QueuedConnection)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Begin something new: clear the last messages, and show why if it cannot be done."""
        self.clear()
        with self._showing_refusals():
            yield

    def clear(self) -> None:
        for text in (self.status, self.error, self.warnings, self.notes):
            text.say("")

    def follow(self, task: Task, title: str, then: Callable[[dict[str, Any]], object]) -> None:
        """Show the task until it ends. `then` gets its result, and may follow another."""
        self.task = task
        self.bar.setRange(0, 0)
        self.status.say(f"{title}…")
        task.progressed.connect(lambda event: self._show_progress(title, event))
        task.noted.connect(lambda message: self.notes.say(f"{self.notes.text()}\n{message}".strip()))
        task.warned.connect(lambda message: self.warnings.say(f"{self.warnings.text()}\n{message}".strip()))
        task.succeeded.connect(lambda result: self._succeeded.emit(lambda: then(result)))
        task.failed.connect(lambda message: self._end(lambda: self.error.say(message)))
        task.cancelled.connect(lambda: self._end(lambda: self.status.say("Cancelled.")))
        self._show_busy()

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()

    @contextlib.contextmanager
    def _showing_refusals(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.error.say(str(refusal))
        except OSError as error:
            self.error.say(f"{error.filename}: {error.strerror}. Choose a folder that you can write to.")

    def _end(self, conclude: Callable[[], object]) -> None:
        self.task = None
        self.status.say("")
        with self._showing_refusals():
            conclude()
        self._show_busy()

    def _show_busy(self) -> None:
        self._progress.setVisible(self.task is not None)
        self.busy_changed.emit(self.task is not None)

    def _show_progress(self, title: str, event: dict[str, Any]) -> None:
        # A bar that stands empty or full between two stages would look like a hang.
        under_way = 0 < event["done"] < event["total"]
        self.bar.setRange(0, 1000 if under_way else 0)
        if under_way:
            self.bar.setValue(round(1000 * event["done"] / event["total"]))
        self.status.say(describe_progress(event) if event["total"] else f"{title}: {event['stage']}")
