"""The panel: its pages, and the ways between them."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsGeometry
from qgis.gui import QgisInterface, QgsDockWidget
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QStackedWidget, QTabWidget

from aqe_plugin.dock.detect_page import DetectPage
from aqe_plugin.dock.export_dialog import ExportDialog
from aqe_plugin.dock.models_page import ModelsPage
from aqe_plugin.dock.results_page import ResultsPage
from aqe_plugin.dock.retrain_page import RetrainPage
from aqe_plugin.dock.setup_page import SetupPage
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.task import Task
from aqe_plugin.widgets import scrolling

DETECT, REVIEW, RESULTS, RETRAIN, MODELS = range(5)


class Dock(QgsDockWidget):
    def __init__(self, iface: QgisInterface) -> None:
        super().__init__("AQE Detector", iface.mainWindow())
        self.setObjectName("aqeDetectorDock")
        self.engine = EngineClient(self)
        self.review = ReviewPage(iface, self)
        self.setup = SetupPage(self.engine)
        self.detect = DetectPage(iface, self.engine, self.review)
        self.results = ResultsPage(iface, self.engine, self.review)
        self.retrain = RetrainPage(self.engine)
        self.models = ModelsPage(self.engine)
        self._setup_asked_for = False
        self._page_after_setup = DETECT

        self._first_page = QStackedWidget()
        self._first_page.addWidget(scrolling(self.detect))
        self._first_page.addWidget(scrolling(self.setup))
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(self._first_page, "Detect")
        self.tabs.addTab(self.review, "Review")
        self.tabs.addTab(scrolling(self.results), "Results")
        self.tabs.addTab(scrolling(self.retrain), "Retrain")
        self.tabs.addTab(self.models, "Models")
        self.tabs.tabBar().setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setWidget(self.tabs)

        self.engine.changed.connect(self._refresh)
        self.tabs.currentChanged.connect(self._give_review_the_keys)
        self.detect.review_wanted.connect(self._begin_review)
        self.review.review_changed.connect(self.retrain.data.follow_project)
        self.review.export_requested.connect(self._export)
        self.review.review_changed.connect(self._follow_workbench)
        self.results.counts.audit_wanted.connect(self._audit)
        self.retrain.torch_wanted.connect(self._show_setup)
        self.retrain.sweep_wanted.connect(self._sweep_for)
        self.models.setup_wanted.connect(self._show_setup)
        self.setup.done.connect(self._leave_setup)
        self._follow_workbench()
        self._refresh()

    def unload(self) -> None:
        self.engine.keep_warm(False)
        for task in self.findChildren(Task):
            task.abandon()
        self.results.counts.unload()
        self.review.unload()

    def wake(self, visible: bool) -> None:
        """No process starts until the panel is first opened, and none waits while it is closed."""
        self.engine.keep_warm(visible and not self._setup_asked_for)
        if visible and not self.engine.models and not self.engine.findChildren(Task):
            self.engine.reconnect()

    def _refresh(self) -> None:
        ready = bool(self.engine.models) and not self.setup.outdated
        self._first_page.setCurrentIndex(0 if ready and not self._setup_asked_for else 1)
        for page in (RESULTS, RETRAIN, MODELS):
            self.tabs.setTabEnabled(page, ready)
        if ready and not self._setup_asked_for and self._page_after_setup != DETECT:
            self.tabs.setCurrentIndex(self._page_after_setup)
            self._page_after_setup = DETECT

    def _begin_review(self) -> None:
        self.tabs.setCurrentIndex(REVIEW)
        self.review.begin()

    def _sweep_for(self, class_name: str, review: Path) -> None:
        self.tabs.setCurrentIndex(REVIEW)
        self.review.sweep_for(class_name, review.resolve())

    def _follow_workbench(self) -> None:
        if workbench := self.review.workbench:
            workbench.sweep_panel.audit_ended.connect(lambda: self.tabs.setCurrentIndex(RESULTS))

    def _audit(self, area: QgsGeometry | None, classes: frozenset[str]) -> None:
        if workbench := self.review.workbench:
            self.tabs.setCurrentIndex(REVIEW)
            workbench.audit(area, classes)

    def _give_review_the_keys(self, page: int) -> None:
        if page == REVIEW:
            self.review.setFocus()

    def _show_setup(self) -> None:
        self._setup_asked_for = True
        self._page_after_setup = self.tabs.currentIndex()
        self.tabs.setCurrentIndex(DETECT)
        self._refresh()

    def _leave_setup(self) -> None:
        self._setup_asked_for = False
        self.engine.keep_warm(self.isVisible())
        self._refresh()

    def _export(self) -> None:
        if not self.engine.models:
            self.tabs.setCurrentIndex(DETECT)
        elif workbench := self.review.workbench:
            dialog = ExportDialog(self.engine, workbench.session.review.path, workbench.session.classes(), self)
            dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
            dialog.open()
