"""The Results page: what an analyst hands over."""

from __future__ import annotations

from qgis.gui import QgisInterface, QgsCollapsibleGroupBoxBasic
from qgis.PyQt.QtWidgets import QVBoxLayout, QWidget

from aqe_plugin.dock.change_section import ChangeSection
from aqe_plugin.dock.count_section import CountSection
from aqe_plugin.dock.map_section import MapSection
from aqe_plugin.dock.report_section import ReportSection
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.widgets import Text, button


class ResultsPage(QWidget):
    def __init__(self, iface: QgisInterface, engine: EngineClient, review: ReviewPage) -> None:
        super().__init__()
        self._review = review
        self.counts = CountSection(iface, engine, review)
        self.change = ChangeSection(iface, engine, review)
        self.map = MapSection(iface, engine, review)
        self.report = ReportSection(iface, engine, review)
        self.report.zone_arguments = self.counts.zones.arguments
        self.export_button = button("Export the boxes…", review.export_action.trigger)
        self.groups: dict[str, QgsCollapsibleGroupBoxBasic] = {}
        self._title = Text(bold=True)
        self._no_review = Text("There are no results yet. Detect first, or open a review on the Review page.")
        self._sections = QWidget()
        sections = QVBoxLayout(self._sections)
        sections.setContentsMargins(0, 0, 0, 0)
        sections.addWidget(self._title)
        sections.addWidget(self.map)
        for title, section in {"Counts": self.counts, "Change": self.change, "Report": self.report}.items():
            group = QgsCollapsibleGroupBoxBasic(title)
            QVBoxLayout(group).addWidget(section)
            group.setCollapsed(section is not self.counts)
            sections.addWidget(group)
            self.groups[title] = group
        sections.addWidget(self.export_button)
        column = QVBoxLayout(self)
        column.addWidget(self._no_review)
        column.addWidget(self._sections)
        column.addStretch()
        review.review_changed.connect(self._follow_review)
        self._follow_review()

    def _follow_review(self) -> None:
        path = self._review.path
        self._title.say(path.stem if path else "")
        self._no_review.setVisible(path is None)
        self._sections.setVisible(path is not None)
