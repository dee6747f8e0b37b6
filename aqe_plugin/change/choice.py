"""Choosing the review of another date."""

from __future__ import annotations

from pathlib import Path

from qgis.PyQt.QtWidgets import QComboBox, QFileDialog

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.dates import date_of
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.layers import project_reviews, review_title
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.widgets import narrow


class OtherReviewBox(QComboBox):
    """The project's reviews but the open one, between an entry for none and one that asks for a file."""

    def __init__(self, page: ReviewPage, none_text: str) -> None:
        super().__init__()
        self._page = page
        self._none_text = none_text
        self._files: list[Path] = []
        narrow(self)
        self.activated.connect(self._browse_if_asked)
        page.review_changed.connect(self._fill)
        self._fill()

    def chosen(self) -> Path | None:
        return Path(self.currentData()) if self.currentData() else None

    def choose(self, path: Path) -> None:
        self._files.append(path.resolve())
        self._fill()
        self.setCurrentIndex(max(self.findData(str(path.resolve())), 0))

    def in_order(self) -> tuple[Path, Path]:
        """Return the chosen review and the open one, the earlier first. Without dates, the open one is the later."""
        other = self.chosen()
        own = self._page.path
        if other is None or own is None:
            raise Refusal("Open a review, and choose one of another date.")
        other_date, own_date = (date_of(read_runs(path)) for path in (other, own))
        return (own, other) if other_date and own_date and own_date < other_date else (other, own)

    def showPopup(self) -> None:
        self._fill()
        super().showPopup()

    def _fill(self) -> None:
        chosen = self.currentData()
        self.clear()
        self.addItem(self._none_text)
        for path in dict.fromkeys([*project_reviews(), *self._files]):
            if path != self._page.path:
                self.addItem(review_title(path), str(path))
        self.addItem("A file…")
        self.setCurrentIndex(max(self.findData(chosen), 0) if chosen else 0)

    def _browse_if_asked(self, index: int) -> None:
        if index == self.count() - 1 and self._page.path:
            folder = str(self._page.path.parent)
            name, _ = QFileDialog.getOpenFileName(self, "A review of another date", folder, "GeoPackage (*.gpkg)")
            self.setCurrentIndex(0)
            if name:
                self.choose(Path(name))
