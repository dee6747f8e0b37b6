"""The review workbench as one widget, for the dock to hold."""

from __future__ import annotations

import html
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from qgis.core import Qgis, QgsApplication, QgsProject, QgsRasterLayer
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import Qt, QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QAction, QFileDialog, QLabel, QMenu, QPushButton, QVBoxLayout, QWidget

from aqe_plugin.errors import Refusal
from aqe_plugin.paths import results_folder
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.gui.merge_dialog import merge_patiently
from aqe_plugin.review.gui.workbench import Workbench
from aqe_plugin.review.layers import project_reviews, review_to_resume
from aqe_plugin.review.qgis_edits import EditWatch
from aqe_plugin.review.session import Session

MESSAGE_SECONDS = 12


class ReviewPage(QWidget):
    """`open` and `merge` raise nothing: they tell the analyst what went wrong, and return False."""

    review_changed = pyqtSignal()  # another review is open, or none
    export_requested = pyqtSignal()

    def __init__(self, iface: QgisInterface, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self._iface = iface
        self.workbench: Workbench | None = None
        self.open_action = QAction(QgsApplication.getThemeIcon("/mActionFileOpen.svg"), "Open a review…", self)
        self.export_action = QAction("Export…", self)
        self.open_action.triggered.connect(lambda: self._choose_file("Open a review", self.go_to))
        self.export_action.triggered.connect(self.export_requested)
        self.reviews_menu = QMenu(self, aboutToShow=self._list_reviews)
        self._edits = EditWatch(self)
        self._edits.failed.connect(self._warn)
        self._invitation = self._make_invitation()
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self._invitation)
        iface.projectRead.connect(self._resume)
        QgsProject.instance().layersWillBeRemoved["QStringList"].connect(self._close_if_removed)
        self._resume()

    @property
    def path(self) -> Path | None:
        return self.workbench.session.review.path if self.workbench else None

    def open(self, path: Path) -> bool:
        """Add a review's layers to the project, unless they are there, and review it."""
        return self._attempt(self._open, path, None)

    def go_to(self, path: Path) -> None:
        if path == self.path or self.open(path):
            self.bring_into_view()

    def merge(self, fresh: Path) -> bool:
        """Fold a fresh run into the open review, and return when that is done. `fresh` is left as it is."""
        return self._attempt(self._merge, fresh)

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

    def _attempt(self, action: Callable[..., None], *arguments: object) -> bool:
        try:
            action(*arguments)
        except Refusal as error:
            self._warn(str(error))
            return False
        return True

    def _open(self, path: Path, raster: QgsRasterLayer | None) -> None:
        review = Review(path.resolve())
        self._close()
        session = Session(review)
        session.setParent(self)
        session.failed.connect(self._warn)
        self._edits.open_review = review
        self._edits.follow_project()
        if raster is not None:
            session.imagery.use(review.latest_run, raster)
        session.attempt(session.imagery.require, review.latest_run)
        self.workbench = Workbench(session, self._iface, self.reviews_menu, self.export_action, self)
        self._invitation.hide()
        self.layout().addWidget(self.workbench)
        self.setFocusProxy(self.workbench)
        self.workbench.show()
        self.workbench.setFocus()
        if not (os.access(review.path, os.W_OK) and os.access(review.path.parent, os.W_OK)):
            self._warn(f"{path.name} is read-only. You can look through it; to make decisions, open a copy.")
        self.review_changed.emit()

    def _merge(self, fresh: Path) -> None:
        if self.workbench is None:
            raise Refusal("No review is open to merge into. Open one first.")
        session = self.workbench.session
        try:
            added, decided = merge_patiently(session.review, Review(fresh), self._iface.mapCanvas())
        finally:
            session.queue.retry_listing()
        session.selection.select([])
        session.imagery.raster(session.review.latest_run)
        message = f"New boxes to review: {added:,}. Left out, as you have already decided there: {decided:,}."
        self._tell(message, Qgis.MessageLevel.Success)

    def _make_invitation(self) -> QWidget:
        text = QLabel("Detect objects to review them here,\nor go on with an earlier review.")
        text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        button = QPushButton(self.open_action.icon(), self.open_action.text(), clicked=self.open_action.trigger)
        invitation = QWidget()
        column = QVBoxLayout(invitation)
        column.addStretch(1)
        column.addWidget(text)
        column.addWidget(button, alignment=Qt.AlignmentFlag.AlignCenter)
        column.addStretch(2)
        return invitation

    def _list_reviews(self) -> None:
        menu = self.reviews_menu
        menu.clear()
        for path in project_reviews():
            action = menu.addAction(path.stem.replace("&", "&&"), partial(self.go_to, path))
            action.setCheckable(True)
            action.setChecked(path == self.path)
        menu.addSeparator()
        menu.addAction(self.open_action)
        menu.addAction("Merge a run into this review…", lambda: self._choose_file("Merge a run", self.merge))
        menu.addAction("Show its folder", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._folder()))))

    def _folder(self) -> Path:
        return self.path.parent if self.path else results_folder()

    def _choose_file(self, title: str, use: Callable[[Path], object]) -> None:
        if chosen := QFileDialog.getOpenFileName(self, title, str(self._folder()), "GeoPackage (*.gpkg)")[0]:
            use(Path(chosen))

    def _resume(self) -> None:
        if path := review_to_resume():
            self.open(path)

    def _close_if_removed(self, layer_ids: list[str]) -> None:
        if self.workbench and self.workbench.session.layers.detections.id() in layer_ids:
            self._close()
            self.review_changed.emit()

    def _close(self) -> None:
        if workbench := self.workbench:
            self.workbench = self._edits.open_review = None
            self.setFocusProxy(None)
            workbench.shut()
            workbench.session.close()
            self._invitation.show()

    def _warn(self, message: str) -> None:
        self._tell(message, Qgis.MessageLevel.Warning)

    def _tell(self, message: str, level: Qgis.MessageLevel) -> None:
        bar, text = self._iface.messageBar(), html.escape(message, quote=False)
        if not any(item.text() == text for item in bar.items()):
            bar.pushMessage("AQE Detector", text, level, MESSAGE_SECONDS)
