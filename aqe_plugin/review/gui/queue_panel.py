"""The Queue tab: filters, the histogram and the boxes in order."""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import QSize, Qt
from qgis.PyQt.QtWidgets import (
    QAbstractItemView,
    QApplication,
    QComboBox,
    QGridLayout,
    QHeaderView,
    QSizePolicy,
    QTableView,
)

from aqe_plugin.review.core.records import STATUSES, Detection
from aqe_plugin.review.core.selection import boxes_of
from aqe_plugin.review.core.tables import Edit
from aqe_plugin.review.gui.area_choice import ALL, MAP_VIEW, AreaChoice
from aqe_plugin.review.gui.histogram import Histogram
from aqe_plugin.review.gui.panel import Panel
from aqe_plugin.review.gui.queue_table import QueueTable
from aqe_plugin.review.session import Session


class QueuePanel(Panel):
    legend = (("← →", "previous, next"), ("[ ]", "more, fewer"))

    def __init__(self, session: Session, iface: QgisInterface) -> None:
        super().__init__(session)
        self._queue = queue = session.queue
        self.order, self.class_name, self.status = QComboBox(), QComboBox(), QComboBox()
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
            self._queue.take_up()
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
        rows, columns = table.verticalHeader(), table.horizontalHeader()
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
        queue, wanted = self._queue, self._queue.filter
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
        selected, position = self.session.selection.single, self._queue.position
        if selected and self._queue.is_at(selected):
            self.table.selectRow(position)
            # The boxes to come stay in sight, but a row must not slide away from under a click.
            if QApplication.mouseButtons() == Qt.MouseButton.NoButton:
                self.table.scrollTo(self.table.currentIndex(), QAbstractItemView.ScrollHint.PositionAtCenter)
        else:
            self.table.clearSelection()
