"""The list of what to retrain from."""

from __future__ import annotations

import html
from pathlib import Path

from qgis.core import QgsProject
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QListWidget, QListWidgetItem

from aqe_plugin.review.layers import project_reviews


class TrainingDataList(QListWidget):
    """The open project's reviews, and what was added by hand. Nothing outlasts the project, which is one client's."""

    def __init__(self) -> None:
        super().__init__()
        self._added_by_hand: set[Path] = set()
        self.setFixedHeight(4 * self.fontMetrics().height() + 8)
        QgsProject.instance().layersRemoved.connect(self.follow_project)
        QgsProject.instance().cleared.connect(self._leave_project)
        self.follow_project()

    def add(self, path: Path) -> None:
        self._added_by_hand.add(path.resolve())
        self.follow_project()

    def ticked(self) -> list[Path]:
        return [path for path, item in self._items().items() if item.checkState() == Qt.CheckState.Checked]

    def follow_project(self) -> None:
        wanted = self._added_by_hand.union(project_reviews())
        listed = self._items()
        for path in listed.keys() - wanted:
            self.takeItem(self.row(listed[path]))
        for path in sorted(wanted - listed.keys()):
            item = QListWidgetItem(path.name)
            item.setData(Qt.ItemDataRole.UserRole, str(path))
            item.setToolTip(f"<pre>{html.escape(str(path))}</pre>")
            item.setCheckState(Qt.CheckState.Checked)
            self.addItem(item)

    def _leave_project(self) -> None:
        self._added_by_hand.clear()
        self.clear()

    def _items(self) -> dict[Path, QListWidgetItem]:
        items = (self.item(index) for index in range(self.count()))
        return {Path(item.data(Qt.ItemDataRole.UserRole)): item for item in items}
