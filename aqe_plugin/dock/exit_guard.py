"""Asking before QGIS quits in the middle of retraining, which unlike a search cannot be continued."""

from __future__ import annotations

from qgis.gui import QgsApplicationExitBlockerInterface

from aqe_plugin.dock.job_panel import JobPanel
from aqe_plugin.widgets import confirm


class ExitGuard(QgsApplicationExitBlockerInterface):
    def __init__(self, retraining: JobPanel) -> None:
        super().__init__()
        self._retraining = retraining

    def allowExit(self) -> bool:
        question = "A model is still being retrained, and will be lost. Quit anyway?"
        return self._retraining.job is None or confirm(self._retraining, question)
