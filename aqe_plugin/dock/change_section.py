"""The part of the Results page that dates a review and compares it with another."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProject
from qgis.gui import QgisInterface, QgsDateEdit
from qgis.PyQt.QtCore import QDate, Qt
from qgis.PyQt.QtWidgets import QWidget

from aqe_plugin.change.choice import OtherReviewBox
from aqe_plugin.change.comparison import Comparison
from aqe_plugin.change.dialog import ChangeDialog
from aqe_plugin.change.layer import add_comparison, describe_changes, find_comparison
from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import layer_path, saved
from aqe_plugin.paths import unused_path
from aqe_plugin.review.core.dates import date_of, set_date
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.widgets import Form, button, row


class ChangeSection(QWidget):
    def __init__(self, iface: QgisInterface, engine: EngineClient, page: ReviewPage) -> None:
        super().__init__()
        self._engine = engine
        self._page = page
        self.date = QgsDateEdit()
        self.date.setDisplayFormat("yyyy-MM-dd")
        self.date.setNullRepresentation("Not known")
        self.date.setKeyboardTracking(False)
        self.other = OtherReviewBox(page, "Choose another date…")
        self.compare_button = button("Compare", self.compare)
        self.review_button = button("Review the changes", self.review_changes)
        self.panel = TaskPanel()
        self.dialog: ChangeDialog | None = None

        form = Form(self)
        form.add(self.date, "Imagery of")
        form.add(self.other, "Compare with")
        form.add(row(self.compare_button, self.review_button))
        form.add(self.panel)
        self.date.dateValueChanged.connect(self._set_date)
        self.other.currentIndexChanged.connect(self._refresh)
        self.panel.busy_changed.connect(self._refresh)
        QgsProject.instance().layersRemoved.connect(self._refresh)
        QgsProject.instance().layersAdded.connect(self._refresh)
        QgsProject.instance().cleared.connect(self.panel.cancel)
        page.review_changed.connect(self._follow_review)
        self._follow_review()

    def compare(self) -> None:
        with self.panel.attempt():
            before, after = self.other.in_order()
            output = unused_path(after.parent, f"{before.stem}-to-{after.stem}", ".gpkg")
            rasters = review_rasters([before, after], QgsProject.instance())
            arguments = ["compare", saved(before), saved(after), "-o", str(output), *rasters.arguments]

            def conclude(result: dict[str, Any]) -> None:
                add_comparison(output, before, after)
                self.panel.status.say(describe_changes(result))

            self.panel.follow(self._engine.run(arguments, rasters.credentials), "Comparing", conclude)

    def review_changes(self) -> None:
        if self.dialog is not None:
            self.dialog.close()
        with self.panel.attempt():
            before, after = self.other.in_order()
            if layer := find_comparison(before, after):
                self.dialog = ChangeDialog(Comparison(layer_path(layer), before, after), layer, self)
                self.dialog.finished.connect(self._forget_dialog)
                self.dialog.show()

    @property
    def _review(self) -> Review | None:
        return self._page.workbench.session.review if self._page.workbench else None

    def _forget_dialog(self) -> None:
        if self.dialog is not None:
            self.dialog.deleteLater()
        self.dialog = None

    def _follow_review(self) -> None:
        if review := self._review:
            review.reloaded.connect(self._show_date)
        self.panel.clear()
        self._show_date()

    def _show_date(self) -> None:
        period = date_of(self._review.runs) if self._review else None
        self.date.blockSignals(True)
        if period:
            self.date.setDate(QDate.fromString(period[:10], Qt.DateFormat.ISODate))
        else:
            self.date.clear()
        self.date.blockSignals(False)
        self.date.setToolTip(f"When the open review's imagery was taken: {period or 'not known'}")
        self._refresh()

    def _set_date(self) -> None:
        date = None if self.date.isNull() else self.date.date().toString(Qt.DateFormat.ISODate)
        if (review := self._review) and date != date_of(review.runs):
            with self.panel.attempt():
                set_date(review, date)
            self._show_date()

    def _refresh(self) -> None:
        is_idle = self._review is not None and self.panel.task is None
        other = self.other.chosen() if is_idle else None
        self.date.setEnabled(is_idle)
        self.other.setEnabled(is_idle)
        self.compare_button.setEnabled(other is not None)
        self.review_button.setEnabled(other is not None and self._has_comparison(other))

    def _has_comparison(self, other: Path) -> bool:
        own = self._page.path
        return bool(own and (find_comparison(other, own) or find_comparison(own, other)))
