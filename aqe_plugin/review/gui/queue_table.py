"""The queue as a table, read from the file a screenful at a time."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from qgis.PyQt.QtCore import QAbstractTableModel, QModelIndex, QObject, Qt

from aqe_plugin.errors import Refusal
from aqe_plugin.review import style
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.records import UNREVIEWED, Detection

HEADINGS = ("Class", "Angle", "Score", "Status")
BLOCK_ROWS = 40


class QueueTable(QAbstractTableModel):
    def __init__(self, queue: Queue, parent: QObject) -> None:
        super().__init__(parent)
        self._queue = queue
        self._fids = queue.fids
        self._read: dict[int, Detection | None] = {}
        queue.listed.connect(self._reset)
        queue.counted.connect(self._refresh)

    def rowCount(self, _: QModelIndex | None = None) -> int:
        return len(self._fids)

    def columnCount(self, _: QModelIndex | None = None) -> int:
        return len(HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int) -> str | None:
        is_heading = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return HEADINGS[section] if is_heading else None

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.DecorationRole):
            return None
        if (detection := self._detection(index.row())) is None:
            return None
        sigma_deg, score = self._queue.review.sigma_deg(detection.row), detection.row["score"]
        if role == Qt.ItemDataRole.DecorationRole:
            return style.sigma_colour(sigma_deg) if index.column() == 1 and sigma_deg is not None else None
        return (
            detection.class_name,
            "" if sigma_deg is None else f"±{sigma_deg:.1f}°",
            "" if score is None else f"{score:.2f}",
            "" if detection.status == UNREVIEWED else detection.status,
        )[index.column()]

    def _detection(self, row: int) -> Detection | None:
        if self._fids[row] not in self._read:
            block = self._fids[row : row + BLOCK_ROWS]
            self._read.update(dict.fromkeys(block))
            # Painting is no time for a message: the rows stay blank, and the next action says why.
            with suppress(Refusal):
                self._read.update({found.fid: found for found in self._queue.review.detections(block)})
        return self._read[self._fids[row]]

    def _reset(self) -> None:
        self.beginResetModel()
        self._fids = self._queue.fids
        self.endResetModel()

    def _refresh(self) -> None:
        self._read.clear()
        self.dataChanged.emit(self.index(0, 0), self.index(len(self._fids) - 1, len(HEADINGS) - 1))
