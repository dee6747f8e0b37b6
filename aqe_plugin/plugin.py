"""What the plugin registers with QGIS: its panel, its Processing provider and a question before quitting."""

from __future__ import annotations

from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.gui import QgisInterface, QgsApplicationExitBlockerInterface
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QAction

from aqe_plugin.algorithms.change import Compare
from aqe_plugin.algorithms.count import Count
from aqe_plugin.algorithms.detect import Detect
from aqe_plugin.algorithms.export import ExportResults, ExportTrainingData
from aqe_plugin.algorithms.learn import Learn
from aqe_plugin.algorithms.report import Report
from aqe_plugin.algorithms.training import Evaluate, Retrain
from aqe_plugin.dock.dock import Dock
from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.paths import ICON
from aqe_plugin.widgets import confirm


class Plugin:
    def __init__(self, iface: QgisInterface) -> None:
        self.iface = iface
        self.dock: Dock | None = None

    def initProcessing(self) -> None:
        """All that qgis_process calls: it has no window."""
        self.provider = Provider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()
        self.dock = Dock(self.iface)
        # As a tab, since it needs the whole height of the window.
        self.iface.addTabifiedDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self.dock)
        self.iface.mainWindow().resizeDocks([self.dock], [340], Qt.Orientation.Horizontal)
        self.dock.hide()
        self.dock.visibilityChanged.connect(self.dock.wake)
        self.action = QAction(QIcon(str(ICON)), "AQE Detector", self.dock)
        self.action.setObjectName("aqeDetectorAction")
        self.action.setCheckable(True)
        self.dock.setToggleVisibilityAction(self.action)
        self.iface.addToolBarIcon(self.action)
        self.iface.rasterMenu().addAction(self.action)
        self.exit_guard = ExitGuard(self.dock.retrain.panel)
        self.iface.registerApplicationExitBlocker(self.exit_guard)

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
        if self.dock is not None:
            self.iface.unregisterApplicationExitBlocker(self.exit_guard)
            self.iface.removeToolBarIcon(self.action)
            self.iface.rasterMenu().removeAction(self.action)
            self.iface.removeDockWidget(self.dock)
            self.dock.unload()
            self.dock.deleteLater()
            self.dock = None


class ExitGuard(QgsApplicationExitBlockerInterface):
    """Asks before QGIS quits in the middle of retraining, which unlike a detection cannot be continued."""

    def __init__(self, retraining: TaskPanel) -> None:
        super().__init__()
        self._retraining = retraining

    def allowExit(self) -> bool:
        question = "A model is still being retrained, and will be lost. Quit anyway?"
        return self._retraining.task is None or confirm(self._retraining, question)


class Provider(QgsProcessingProvider):
    """Puts the algorithms in the toolbox, the model designer and qgis_process."""

    def id(self) -> str:
        return "aqe"

    def name(self) -> str:
        return "AQE Detector"

    def icon(self) -> QIcon:
        return QIcon(str(ICON))

    def loadAlgorithms(self) -> None:
        for algorithm in (Detect, Learn, Count, Compare, Report, ExportResults, ExportTrainingData, Retrain, Evaluate):
            self.addAlgorithm(algorithm())
