"""The Queue tab: filters, the histogram, and a table of the boxes that is read a screenful at a time."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QAbstractTableModel, QModelIndex, QObject, QSize, Qt
from qgis.PyQt.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QComboBox,
    QGridLayout,
    QHeaderView,
    QSizePolicy,
    QTableView,
)

from aqe_plugin.aqe_contract.schema import STATUSES, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review import style
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.selection import boxes_of
from aqe_plugin.review.gui.histogram import Histogram
from aqe_plugin.review.gui.panel import ALL, MAP_VIEW, AreaChoice, Panel
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, Edit

HEADINGS = ("Class", "Angle", "Score", "Status")
BLOCK_ROWS = 40


class QueuePanel(Panel):
    legend = (("← →", "previous, next"), ("[ ]", "more, fewer"))

    def __init__(self, session: Session, iface: QgisInterface) -> None:
        super().__init__(session)
        self._queue = queue = session.queue
        self.order = QComboBox()
        self.class_name = QComboBox()
        self.status = QComboBox()
        self.order.addItems(["Worst angle first", "Lowest score first"])
        for status in STATUSES:
            self.status.addItem(status.capitalize(), status)
        self.status.addItem("Any status", None)
        self.area = AreaChoice(iface, session.review.ground.crs, "Everywhere")
        self.area.setCurrentIndex(MAP_VIEW if queue.filter.area_wkt else ALL)
        self.histogram = Histogram()
        self.table = self._make_table()
        self.setFocusProxy(self.table)

        filters = QGridLayout()
        filters.setSpacing(4)
        for place, combo in enumerate((self.order, self.class_name, self.status, self.area)):
            combo.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            filters.addWidget(combo, *divmod(place, 2))
        self.column.addLayout(filters)
        self.column.addWidget(self.histogram)
        self.column.addWidget(self.table, 1)

        self.order.activated.connect(lambda index: self._refilter(by_score=bool(index), cut_deg=None))
        self.class_name.activated.connect(
            lambda: self._refilter(class_name=self.class_name.currentData(), cut_deg=None)
        )
        self.status.activated.connect(lambda: self._refilter(status=self.status.currentData(), cut_deg=None))
        self.area.activated.connect(self._choose_area)
        self.histogram.cut_chosen.connect(lambda cut_deg: self._refilter(cut_deg=cut_deg))
        self.table.pressed.connect(lambda index: session.attempt(queue.go, index.row()))
        queue.counted.connect(self._show_counts)
        session.selection.changed.connect(self._show_position)
        steps = {"Left": -1, "Up": -1, "Right": 1, "Down": 1, "PgUp": -10, "PgDown": 10}
        self.bindings = {key: partial(queue.step, places) for key, places in steps.items()}
        self.bindings |= {"[": partial(self.histogram.nudge, -1), "]": partial(self.histogram.nudge, 1)}
        self._show_counts()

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
        table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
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
        for column, widest in enumerate(("__±88.8°", "Score", "corrected"), 1):
            table.setColumnWidth(column, self.fontMetrics().horizontalAdvance(widest) + 14)
        return table

    def _refilter(self, **changes: Any) -> None:
        self._queue.refilter(**changes)
        self.table.setFocus()

    def _choose_area(self) -> None:
        def choose() -> None:
            area = self.area.area()
            self._refilter(area_wkt=None if area is None else area.asWkt())

        if not self.session.attempt(choose):
            self.area.setCurrentIndex(ALL)
            choose()

    def _show_counts(self) -> None:
        queue = self._queue
        wanted = self._queue.filter
        names = [None, *sorted(queue.classes.union(filter(None, [wanted.class_name])), key=str.casefold)]
        if self.class_name.count() != len(names):
            self.class_name.clear()
            for name in names:
                self.class_name.addItem(name or "All classes", name)
        self.class_name.setCurrentIndex(names.index(wanted.class_name))
        self.order.setCurrentIndex(int(wanted.by_score))
        self.status.setCurrentIndex([*STATUSES, None].index(wanted.status))
        if queue.tally and not queue.loading:
            self.histogram.show_bins(queue.tally.histogram(wanted.class_name, wanted.status), queue.cut_deg)

    def _show_position(self) -> None:
        selected = self.session.selection.single
        position = self._queue.position
        if selected and self._queue.is_at(selected):
            self.table.selectRow(position)
            # The boxes to come stay in sight, but a row must not slide away from under a click.
            if QApplication.mouseButtons() == Qt.MouseButton.NoButton:
                self.table.scrollTo(self.table.currentIndex(), QAbstractItemView.ScrollHint.PositionAtCenter)
        else:
            self.table.clearSelection()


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
        sigma_deg = self._queue.review.sigma_deg(detection.row)
        score = detection.row["score"]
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
