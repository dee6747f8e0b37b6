"""The part of the Results page that writes a report."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from qgis.core import QgsProject
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QLineEdit, QWidget

from aqe_plugin.change.choice import OtherReviewBox
from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import saved
from aqe_plugin.paths import unused_path
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.widgets import Form, button, row


class ReportSection(QWidget):
    """`zone_arguments` returns the engine's options for the zones that the page has chosen."""

    def __init__(self, iface: QgisInterface, engine: EngineClient, page: ReviewPage) -> None:
        super().__init__()
        self._engine = engine
        self._page = page
        self.zone_arguments: Callable[[], list[str]] = list
        self.title = QLineEdit()
        self.before = OtherReviewBox(page, "No other date")
        self.write_button = button("Write the report", self.write)
        self.panel = TaskPanel()
        form = Form(self)
        form.add(self.title, "Title")
        form.add(self.before, "Changes since")
        form.add(row(self.write_button))
        form.add(self.panel)
        self.panel.busy_changed.connect(self._refresh)
        page.review_changed.connect(self._refresh)
        self._refresh()

    def write(self) -> None:
        review = self._page.path
        if review is None:
            return
        with self.panel.attempt():
            before = self.before.chosen()
            output = unused_path(review.parent, f"{review.stem}-report", ".html")
            rasters = review_rasters(filter(None, (review, before)), QgsProject.instance())
            arguments = ["report", saved(review), "-o", str(output), f"--title={self.title.text().strip()}"]
            arguments += ["--before", saved(before)] if before else []
            arguments += [*self.zone_arguments(), *rasters.arguments]
            self.panel.follow(self._engine.run(arguments, rasters.credentials), "Writing", lambda _: self._show(output))

    def _show(self, output: Path) -> None:
        self.panel.status.say(f"Saved as {output.name}, beside the review.")
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(output)))

    def _refresh(self) -> None:
        review = self._page.path
        self.title.setPlaceholderText(review.stem if review else "")
        for widget in (self.title, self.before, self.write_button):
            widget.setEnabled(review is not None and self.panel.task is None)
