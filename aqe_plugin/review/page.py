"""The review workbench as one widget, for the dock to hold."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from qgis.core import QgsProject, QgsRasterLayer
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QTimer, pyqtSignal
from qgis.PyQt.QtWidgets import QAction, QFileDialog, QVBoxLayout, QWidget

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.gui.notices import Messages, wait_in_dialog
from aqe_plugin.review.gui.review_choice import NoReview, ReviewsMenu
from aqe_plugin.review.gui.workbench import Workbench
from aqe_plugin.review.layers import review_to_resume
from aqe_plugin.review.qgis_edits import EditWatch
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import RunRecord


class ReviewPage(QWidget):
    """`open` and `merge` raise nothing: they tell the analyst what went wrong, and return False."""

    review_changed = pyqtSignal()  # another review is open, or none
    export_requested = pyqtSignal()

    def __init__(self, iface: QgisInterface, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._iface = iface
        self.workbench: Workbench | None = None
        self.reviews_menu = ReviewsMenu(lambda: self.path, self)
        self.reviews_menu.review_chosen.connect(self.go_to)
        self.reviews_menu.run_chosen.connect(self.merge)
        self.reviews_menu.aboutToShow.connect(self._add_locate_action)
        self.open_action = self.reviews_menu.open_action
        self.export_action = QAction("Export…", self)
        self.export_action.triggered.connect(self.export_requested)
        self._messages = Messages(iface.messageBar(), self)
        self._edits = EditWatch(self)
        self._edits.failed.connect(self._messages.warn)
        self._placeholder = NoReview(self.open_action)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self._placeholder)
        iface.projectRead.connect(self._resume)
        QgsProject.instance().layersWillBeRemoved["QStringList"].connect(self._close_if_removed)
        self._resume()

    @property
    def path(self) -> Path | None:
        return self.workbench.session.review.path if self.workbench else None

    def open(self, path: Path) -> bool:
        """Add a review's layers to the project, unless they are there, and review it."""
        return self._messages.attempt(self._open, path, None)

    def go_to(self, path: Path) -> None:
        if path == self.path or self.open(path):
            self.bring_into_view()

    def merge(self, fresh: Path) -> bool:
        """Fold a fresh run into the open review, and return when that is done. `fresh` is left as it is."""
        return self._messages.attempt(self._merge, fresh)

    def receive(self, review: Path, run: Path, raster: QgsRasterLayer | None) -> None:
        """Show a run on `raster`, merged into `review` unless it is that very file. Raises a Refusal."""
        if review != self.path:
            self._open(review, raster)
        if run != review:
            self._merge(run)
        self.bring_into_view()

    def bring_into_view(self) -> None:
        if self.workbench:
            self.workbench.session.attempt(self.workbench.view.look_at_run, self.workbench.session.review.latest_run)

    def begin(self) -> None:
        if self.workbench:
            self.workbench.begin()

    def sweep_for(self, class_name: str, path: Path) -> None:
        if (path == self.path or self.open(path)) and self.workbench:
            self.workbench.sweep_for(class_name)

    def unload(self) -> None:
        """Let go of QGIS. The layers stay, as they are the analyst's."""
        self._iface.projectRead.disconnect(self._resume)
        QgsProject.instance().layersWillBeRemoved["QStringList"].disconnect(self._close_if_removed)
        self._edits.close()
        self._close()

    def _open(self, path: Path, raster: QgsRasterLayer | None) -> None:
        review = Review(path.resolve())
        review.wait_for = partial(wait_in_dialog, self._iface.mapCanvas())
        self._close()
        session = Session(review)
        session.setParent(self)
        session.failed.connect(self._messages.warn)
        session.succeeded.connect(self._messages.report_success)
        session.rasters.on_missing = lambda text, run: self._messages.offer(text, "Locate…", partial(self._locate, run))
        self._edits.open_review = review
        self._edits.follow_project()
        if raster is not None:
            session.rasters.use(review.latest_run, raster)
        session.attempt(session.rasters.require, review.latest_run)
        self.workbench = Workbench(session, self._iface, self.reviews_menu, self.export_action, self)
        self._placeholder.hide()
        self.layout().addWidget(self.workbench)
        self.setFocusProxy(self.workbench)
        self.workbench.show()
        self.workbench.setFocus()
        if not review.is_writable:
            self._messages.warn(f"{path.name} is read-only. You can look through it; to make decisions, open a copy.")
        self.review_changed.emit()

    def _merge(self, fresh: Path) -> None:
        if self.workbench is None:
            raise Refusal("No review is open to merge into. Open one first.")
        session = self.workbench.session
        added, decided = merge(session.review, Review(fresh))
        session.rasters.raster(session.review.latest_run)
        message = f"New boxes to review: {added:,}. Left out, as you have already decided there: {decided:,}."
        self._messages.report_success(message)

    def _add_locate_action(self) -> None:
        """For a raster that was located wrongly, or whose message was closed."""
        if self.workbench:
            run = self.workbench.session.rasters.run_at(self.workbench.view.centre())
            self.reviews_menu.addAction("Locate its raster…", lambda: QTimer.singleShot(0, partial(self._locate, run)))

    def _locate(self, run: RunRecord) -> None:
        if self.workbench is None:
            return
        session = self.workbench.session
        chosen, _ = QFileDialog.getOpenFileName(self, f"Locate {run.file_name}", str(session.review.path.parent))
        if chosen and session.attempt(session.rasters.relocate, run, Path(chosen)) and self.open(session.review.path):
            self.bring_into_view()

    def _resume(self) -> None:
        if path := review_to_resume():
            self.open(path)

    def _close_if_removed(self, layer_ids: list[str]) -> None:
        if self.workbench and self.workbench.session.layers.detections.id() in layer_ids:
            self._close()
            self.review_changed.emit()

    def _close(self) -> None:
        if workbench := self.workbench:
            self.workbench = None
            self._messages.withdraw_offers()
            self._edits.open_review = None
            self.setFocusProxy(None)
            workbench.unload()
            workbench.session.close()
            self._placeholder.show()
