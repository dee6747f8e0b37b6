"""Asking before QGIS quits in the middle of retraining, which unlike a search cannot be continued."""

from __future__ import annotations

from qgis.gui import QgsApplicationExitBlockerInterface
from qgis.PyQt.QtWidgets import QMessageBox

from aqe_plugin.dock.job_panel import JobPanel


class ExitGuard(QgsApplicationExitBlockerInterface):
    def __init__(self, retraining: JobPanel) -> None:
        super().__init__()
        self._retraining = retraining

    def allowExit(self) -> bool:
        if self._retraining.job is None:
            return True
        question = "A model is still being retrained, and will be lost. Quit anyway?"
        yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
        return QMessageBox.question(self._retraining, "AQE Detector", question, yes | no, no) == yes
