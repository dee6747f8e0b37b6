"""Saving layers' pixels for the engine, in the background."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Union

from qgis.core import QgsFeedback
from qgis.PyQt.QtCore import QObject, QThread

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.download import Download
from aqe_plugin.inputs.handover import Handover
from aqe_plugin.task import Task

Pixels = Union[Download, Handover]


def save_all(pixels: Sequence[Pixels], feedback: QgsFeedback) -> str:
    """Return a warning, or an empty string. If any fails or is cancelled, no file is left."""
    is_done = False
    try:
        warnings = [each.save(feedback) for each in pixels]
        is_done = not feedback.isCanceled()
    finally:
        for each in () if is_done else pixels:
            each.path.unlink(missing_ok=True)
    return " ".join(filter(None, warnings))


class _SavingThread(QThread):
    def __init__(self, pixels: Sequence[Pixels], parent: QObject) -> None:
        super().__init__(parent)
        self.feedback = QgsFeedback()
        self.warning = ""
        self.error = "Saving the pixels stopped unexpectedly."
        self._pixels = pixels

    def run(self) -> None:
        try:
            self.warning = save_all(self._pixels, self.feedback)
            self.error = ""
        except Refusal as refusal:
            self.error = str(refusal)


class SavingTask(Task):
    def __init__(self, pixels: Sequence[Pixels], parent: QObject) -> None:
        super().__init__(parent)
        self._stage = pixels[0].stage
        self._thread = _SavingThread(pixels, self)
        self._thread.feedback.progressChanged.connect(self._report)
        self._thread.finished.connect(self._conclude)
        self._thread.start()

    def cancel(self) -> None:
        self._thread.feedback.cancel()

    def abandon(self) -> None:
        super().abandon()
        self._thread.wait()

    def _report(self, percent: float) -> None:
        self.progressed.emit({"stage": self._stage, "done": percent, "total": 100})

    def _conclude(self) -> None:
        self._thread.wait()
        self.deleteLater()
        if self._thread.feedback.isCanceled():
            self.cancelled.emit()
        elif self._thread.error:
            self.failed.emit(self._thread.error)
        else:
            if self._thread.warning:
                self.warned.emit(self._thread.warning)
            self.succeeded.emit({})
