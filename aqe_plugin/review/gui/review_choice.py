"""Choosing a review: the menu under the open one's name, and what stands in its place while none is open."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from qgis.core import QgsApplication
from qgis.PyQt.QtCore import Qt, QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QAction, QFileDialog, QLabel, QMenu, QPushButton, QVBoxLayout, QWidget

from aqe_plugin.paths import results_folder
from aqe_plugin.review.layers import project_reviews, review_title


class ReviewsMenu(QMenu):
    review_chosen = pyqtSignal(object)  # its Path
    run_chosen = pyqtSignal(object)  # the Path of a run to merge

    def __init__(self, open_path: Callable[[], Path | None], parent: QWidget) -> None:
        super().__init__(parent)
        self._open_path = open_path
        self.open_action = QAction(QgsApplication.getThemeIcon("/mActionFileOpen.svg"), "Open a review…", parent)
        self.open_action.triggered.connect(lambda: self._choose_file("Open a review", self.review_chosen.emit))
        self.aboutToShow.connect(self._fill)

    def _fill(self) -> None:
        self.clear()
        for path in project_reviews():
            action = self.addAction(review_title(path).replace("&", "&&"), partial(self._go_to, path))
            action.setCheckable(True)
            action.setChecked(path == self._open_path())
        self.addSeparator()
        self.addAction(self.open_action)
        self.addAction("Merge a run into this review…", lambda: self._choose_file("Merge a run", self.run_chosen.emit))
        self.addAction("Show its folder", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._folder()))))

    def _go_to(self, path: Path) -> None:
        self.review_chosen.emit(path)

    def _folder(self) -> Path:
        path = self._open_path()
        return path.parent if path else results_folder()

    def _choose_file(self, title: str, use: Callable[[Path], object]) -> None:
        chosen, _ = QFileDialog.getOpenFileName(self.parent(), title, str(self._folder()), "GeoPackage (*.gpkg)")
        if chosen:
            use(Path(chosen))


class NoReview(QWidget):
    def __init__(self, open_action: QAction) -> None:
        super().__init__()
        text = QLabel("Detect objects to review them here,\nor go on with an earlier review.")
        text.setAlignment(Qt.AlignmentFlag.AlignCenter)
        button = QPushButton(open_action.icon(), open_action.text(), clicked=open_action.trigger)
        column = QVBoxLayout(self)
        column.addStretch(1)
        column.addWidget(text)
        column.addWidget(button, alignment=Qt.AlignmentFlag.AlignCenter)
        column.addStretch(2)
