"""The Queue tab: the histogram, and a table of the boxes that is read a screenful at a time."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from qgis.PyQt.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, QObject, QSize, Qt
from qgis.PyQt.QtWidgets import QAbstractItemView, QApplication, QHeaderView, QTableView

from aqe_plugin.aqe_contract.schema import CANDIDATES, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review import style
from aqe_plugin.review.core import listing
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.selection import boxes_of
from aqe_plugin.review.gui.histogram import Histogram
from aqe_plugin.review.gui.panel import Panel
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, Edit
from aqe_plugin.wording import percent

HEADINGS = ("Class", "Sure", "Angle", "Status")
# The third column shows the angle's σ, unless the order is by one of these: its heading, field and format.
_LENGTH = ("Length", "length_m", "{:.1f} m")
_MEASURES = {listing.SCORE: ("Score", "score", "{:.2f}"), listing.LONGEST: _LENGTH, listing.SHORTEST: _LENGTH}
_MEASURE_COLUMN = 2
BLOCK_ROWS = 40


class QueuePanel(Panel):
    legend = (("← →", "previous, next"),)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._queue = queue = session.queue
        self._is_following = False
        self._is_leading = False
        self.histogram = Histogram()
        self.table = self._make_table()
        self.setFocusProxy(self.table)
        self.column.addWidget(self.histogram)
        self.column.addWidget(self.table, 1)

        self.histogram.cut_chosen.connect(self._cut)
        self.table.selectionModel().selectionChanged.connect(self._take_rows)
        self.table.clicked.connect(self._take_rows)
        queue.counted.connect(self._show_counts)
        queue.renewed.connect(self._show_position)
        session.selection.changed.connect(self._show_position)
        steps = {"Left": -1, "Up": -1, "Right": 1, "Down": 1, "PgUp": -10, "PgDown": 10}
        self.bindings = {key: partial(queue.step, places) for key, places in steps.items()}
        self.bindings |= {"[": partial(self._nudge, -1), "]": partial(self._nudge, 1), "Ctrl+A": self.table.selectAll}
        self._show_counts()

    def accept(self) -> None:
        self._queue.accept(self._selected_rows())

    def move_on(self, decided: Detection | None) -> None:
        """A box picked on the map is an aside, after which the map stays where the analyst is working."""
        if decided is None:
            self._queue.resume()
        elif self._queue.is_at(decided):
            self._queue.move_on()

    def return_to(self, edits: list[Edit]) -> None:
        boxes = boxes_of(edits)
        if not (len(boxes) == 1 and self._queue.go_to(boxes[0])):
            self.session.selection.select(boxes)

    def _make_table(self) -> QTableView:
        table = QTableView(showGrid=False, wordWrap=False, tabKeyNavigation=False, iconSize=QSize(8, 8))
        table.setModel(QueueTable(self._queue, self))
        table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QAbstractItemView.SelectionMode.ExtendedSelection)
        table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        table.setMinimumHeight(3 * self.fontMetrics().height())
        rows = table.verticalHeader()
        columns = table.horizontalHeader()
        rows.hide()
        rows.setMinimumSectionSize(1)
        rows.setDefaultSectionSize(self.fontMetrics().height() + 4)
        columns.setHighlightSections(False)
        columns.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        columns.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, widest in enumerate(("Sure", "__±88.8°", "candidate"), 1):
            table.setColumnWidth(column, self.fontMetrics().horizontalAdvance(widest) + 14)
        return table

    def _cut(self, cut_deg: float) -> None:
        self._queue.refilter(cut_deg=cut_deg)
        self.table.setFocus()

    def _nudge(self, bins: int) -> None:
        if self.histogram.isVisible():
            self.histogram.nudge(bins)

    def _selected_rows(self) -> list[int]:
        """By ranges, since Qt would ask the model about every cell."""
        ranges = self.table.selectionModel().selection()
        return sorted({row for each in ranges for row in range(each.top(), each.bottom() + 1)})

    def _take_rows(self) -> None:
        if self._is_following:
            return
        self._is_leading = True
        rows = self._selected_rows()
        is_taken = bool(rows) and self.session.attempt(self._queue.take, rows)
        self._is_leading = False
        if not is_taken:
            self.session.selection.clear()

    def _show_counts(self) -> None:
        wanted = self._queue.filter
        self.histogram.setVisible(wanted.order == listing.ANGLE)
        if wanted.order == listing.ANGLE and (tally := self._queue.tally):
            status = UNREVIEWED if wanted.status == CANDIDATES else wanted.status
            self.histogram.show_bins(tally.histogram(wanted.class_name, status), self._queue.cut_deg)

    def _show_position(self) -> None:
        in_hand = self.session.selection.detections
        marked = [self._queue.fids[row] for row in self._selected_rows() if row < len(self._queue.fids)]
        if self._is_leading or (len(in_hand) > 1 and marked == [detection.fid for detection in in_hand]):
            return
        self._is_following = True
        self.table.clearSelection()
        if len(in_hand) == 1 and self._queue.is_at(in_hand[0]):
            flags = QItemSelectionModel.SelectionFlag
            index = self.table.model().index(self._queue.position, 0)
            # This moves the row from which Shift extends a selection, but itself goes by the keys that are held.
            self.table.setCurrentIndex(index)
            self.table.selectionModel().select(index, flags.ClearAndSelect | flags.Rows)
            # The boxes to come stay in sight, but a row must not slide away from under a click.
            if QApplication.mouseButtons() == Qt.MouseButton.NoButton:
                self.table.scrollTo(index, QAbstractItemView.ScrollHint.PositionAtCenter)
        self._is_following = False


class QueueTable(QAbstractTableModel):
    def __init__(self, queue: Queue, parent: QObject) -> None:
        super().__init__(parent)
        self._queue = queue
        self._fids = queue.fids
        self._read: dict[int, Detection | None] = {}
        queue.listed.connect(self._reset)
        queue.renewed.connect(self._reset)
        queue.counted.connect(self._refresh)
        queue.reordered.connect(self._refresh)

    def rowCount(self, _: QModelIndex | None = None) -> int:
        return len(self._fids)

    def columnCount(self, _: QModelIndex | None = None) -> int:
        return len(HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole or orientation != Qt.Orientation.Horizontal:
            return None
        measure = _MEASURES.get(self._queue.filter.order)
        return measure[0] if measure and section == _MEASURE_COLUMN else HEADINGS[section]

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role not in (Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.DecorationRole):
            return None
        if (detection := self._detection(index.row())) is None:
            return None
        if role == Qt.ItemDataRole.DisplayRole:
            return (self._class, self._confidence, self._measure, self._status)[index.column()](detection, index.row())
        sigma_deg = self._queue.review.sigma_deg(detection.row)
        is_angle = index.column() == _MEASURE_COLUMN and self._queue.filter.order not in _MEASURES
        return style.sigma_colour(sigma_deg) if is_angle and sigma_deg is not None else None

    def _class(self, detection: Detection, position: int) -> str:
        suggestion = self._queue.suggestion_at(position)
        return f"{suggestion}?" if suggestion else detection.class_name

    def _confidence(self, detection: Detection, _: int) -> str:
        confidence = self._queue.index.confidence_of(detection)
        return "" if confidence is None or detection.status != UNREVIEWED else percent(confidence)

    def _measure(self, detection: Detection, _: int) -> str:
        if self._queue.filter.order in _MEASURES:
            _heading, field, pattern = _MEASURES[self._queue.filter.order]
            return "" if detection.row[field] is None else pattern.format(detection.row[field])
        sigma_deg = self._queue.review.sigma_deg(detection.row)
        return "" if sigma_deg is None else f"±{sigma_deg:.1f}°"

    def _status(self, detection: Detection, _: int) -> str:
        if detection.status != UNREVIEWED:
            return detection.status
        return detection.row.get("auto_decision") or ("candidate" if detection.table == CANDIDATES else "")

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
