"""Fetching an online layer's pixels on a thread of its own."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsRasterBlockFeedback, QgsRasterLayer
from qgis.PyQt.QtCore import QObject, QThread

from aqe_plugin.errors import Refusal
from aqe_plugin.imagery.online import Download, fetch
from aqe_plugin.job import Job


class _Fetcher(QThread):
    def __init__(self, layer: QgsRasterLayer, download: Download, path: Path, parent: QObject) -> None:
        super().__init__(parent)
        self.feedback = QgsRasterBlockFeedback()
        self.warning = ""
        self.error = "The download stopped unexpectedly."
        self._arguments = layer.dataProvider().clone(), download, path

    def run(self) -> None:
        try:
            self.warning, self.error = fetch(*self._arguments, self.feedback), ""
        except Refusal as refusal:
            self.error = str(refusal)


class DownloadJob(Job):
    def __init__(self, layer: QgsRasterLayer, download: Download, path: Path, parent: QObject) -> None:
        super().__init__(parent)
        self._fetcher = _Fetcher(layer, download, path, self)
        self._fetcher.feedback.progressChanged.connect(self._report)
        self._fetcher.finished.connect(self._conclude)
        self._fetcher.start()

    def cancel(self) -> None:
        self._fetcher.feedback.cancel()

    def abandon(self) -> None:
        super().abandon()
        self._fetcher.wait()

    def _report(self, percent: float) -> None:
        self.progressed.emit({"stage": "downloading", "done": percent, "total": 100})

    def _conclude(self) -> None:
        self._fetcher.wait()
        self.deleteLater()
        if self._fetcher.feedback.isCanceled():
            self.cancelled.emit()
        elif self._fetcher.error:
            self.failed.emit(self._fetcher.error)
        else:
            if self._fetcher.warning:
                self.warned.emit(self._fetcher.warning)
            self.succeeded.emit({})
