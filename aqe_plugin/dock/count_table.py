"""The rows of a count, as the panel shows them."""

from __future__ import annotations

import math
from typing import Any

from qgis.core import QgsFeature
from qgis.PyQt.QtCore import QAbstractTableModel, QModelIndex, Qt
from qgis.PyQt.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from aqe_plugin.aqe_contract import counts
from aqe_plugin.aqe_contract.audit import FEWEST_CELLS

_MOST_ROWS_SHOWN = 6
_TEXT_COLUMNS = ("Date", "Zone", "Class")
_EXPLANATIONS = {
    counts.CHECKED: "You have checked all of this zone.",
    counts.AUDIT: "From the audit's {cells} cells in this zone. The range holds the true count 95 % of the time.",
    counts.TOO_FEW_CELLS: f"The audit has {{cells}} cells in this zone, and a range needs {FEWEST_CELLS}. "
    "Select this row, and ask how sure it is.",
    counts.MODEL: "Some boxes may be false, and some objects missed. “How sure is this?” measures both.",
    counts.NOT_SEARCHED: "No model has searched this zone for this class.",
    counts.UNKNOWN: "It is not known whether this zone was searched for this class.",
}


class CountTable(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self._model = _Model(self)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setWordWrap(False)
        self.setShowGrid(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 6)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setResizeContentsPrecision(100)
        self.show_rows([])

    @property
    def rows(self) -> list[QgsFeature]:
        return self._model.rows

    def selected_rows(self) -> list[QgsFeature]:
        return [self.rows[index.row()] for index in self.selectionModel().selectedRows()]

    def show_rows(self, rows: list[QgsFeature]) -> None:
        self._model.replace(rows)
        header = self.horizontalHeader()
        for column, title in enumerate(self._model.titles):
            is_elastic = title in ("Zone", "Class")
            modes = QHeaderView.ResizeMode
            header.setSectionResizeMode(column, modes.Stretch if is_elastic else modes.ResizeToContents)
        lines = min(max(len(rows), 1), _MOST_ROWS_SHOWN)
        self.setFixedHeight(header.sizeHint().height() + lines * self.verticalHeader().defaultSectionSize() + 4)


class _Model(QAbstractTableModel):
    """A column that would say the same in every row is left out, as the panel is narrow."""

    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self.rows: list[QgsFeature] = []
        self.titles: list[str] = []

    def replace(self, rows: list[QgsFeature]) -> None:
        self.beginResetModel()
        self.rows = rows
        has_classes = len({row["class"] for row in rows}) > 1
        is_wanted = {
            "Date": len({row["review"] for row in rows}) > 1,
            "Zone": not has_classes or len({row["zone"] for row in rows}) > 1,
            "Class": has_classes,
            "Boxes": True,
            "Estimate": True,
        }
        self.titles = [title for title, wanted in is_wanted.items() if wanted]
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.titles)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        is_title = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return self.titles[section] if is_title else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        row = self.rows[index.row()]
        title = self.titles[index.column()]
        if role == Qt.ItemDataRole.DisplayRole:
            return _cells(row)[title]
        if role == Qt.ItemDataRole.ToolTipRole:
            return _EXPLANATIONS[row["basis"]].format(cells=row["cells"])
        if role == Qt.ItemDataRole.TextAlignmentRole and title not in _TEXT_COLUMNS:
            return int(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        return None


def _cells(row: QgsFeature) -> dict[str, str]:
    is_partial = row["searched"] and row["searched"] < 0.99
    return {
        "Date": row["date"] or row["review"],
        "Zone": row["zone"],
        "Class": row["class"],
        "Boxes": f"{row['boxes']:,}",
        "Estimate": _estimate(row) + (f", {math.floor(100 * row['searched'])} % searched" if is_partial else ""),
    }


def _estimate(row: QgsFeature) -> str:
    """The model's own estimate is not shown, as it can be further from the truth than the boxes are."""
    if row["basis"] == counts.CHECKED:
        return f"{row['estimate']:,.0f} exactly"
    if row["basis"] == counts.AUDIT:
        return f"{row['estimate']:,.0f} ({row['low']:,.0f}–{row['high']:,.0f})"
    return "not audited" if row["basis"] == counts.MODEL else row["basis"]
