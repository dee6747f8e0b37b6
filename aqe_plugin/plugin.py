"""What QGIS calls to load and unload the plugin."""

from __future__ import annotations

from qgis.core import QgsApplication
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QIcon
from qgis.PyQt.QtWidgets import QAction

from aqe_plugin.algorithms.provider import Provider
from aqe_plugin.dock.dock import Dock
from aqe_plugin.dock.exit_guard import ExitGuard
from aqe_plugin.paths import ICON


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
