"""The order and the filters, which the Queue and the Gallery share."""

from __future__ import annotations

from functools import partial
from typing import Any

from qgis.core import QgsApplication
from qgis.gui import QgisInterface, QgsDoubleSpinBox
from qgis.PyQt.QtCore import QSignalBlocker, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QGridLayout, QLabel, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.schema import CANDIDATES, DROPPED, KEPT, STATUSES, UNREVIEWED
from aqe_plugin.review.core.listing import ORDERS, SIMILAR
from aqe_plugin.review.gui.panel import ALL, MAP_VIEW, AreaChoice
from aqe_plugin.review.session import Session
from aqe_plugin.widgets import row

_STATUSES: dict[str | None, str] = {
    **{status: status.capitalize() for status in STATUSES},
    CANDIDATES: "Candidates",
    KEPT: "Kept by confidence",
    DROPPED: "Dropped by confidence",
    None: "Any status",
}


class FilterBar(QWidget):
    chosen = pyqtSignal()

    def __init__(self, session: Session, iface: QgisInterface) -> None:
        super().__init__()
        self._session = session
        self._queue = session.queue
        self.order = QComboBox()
        self.class_name = QComboBox()
        self.status = QComboBox()
        for order, (title, *_) in ORDERS.items():
            self.order.addItem(title, order)
        for status, title in _STATUSES.items():
            self.status.addItem(title, status)
        self.area = AreaChoice(iface, session.review.ground.crs, "Everywhere")
        self.area.setCurrentIndex(MAP_VIEW if self._queue.filter.area_wkt else ALL)
        unit = " m" if session.review.ground.crs.isValid() else " px"
        # By the filter's field: the box, and how many of its units make one of the field's.
        self.limits = {
            "least_confidence": (_limit(100, 0, " %"), 100),
            "most_confidence": (_limit(100, 0, " %"), 100),
            "least_length_m": (_limit(9999, 1, unit), 1),
            "most_length_m": (_limit(9999, 1, unit), 1),
        }
        self.more = QToolButton(checkable=True, focusPolicy=Qt.FocusPolicy.NoFocus)
        self.more.setIcon(QgsApplication.getThemeIcon("/mActionFilter2.svg"))
        self.more.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.more.setToolTip("Filter by status, area, confidence and length. A number tells how many are in use.")
        self._lay_out()

        self.order.activated.connect(self._choose_order)
        self.class_name.activated.connect(lambda: self._choose(class_name=self.class_name.currentData(), cut_deg=None))
        self.status.activated.connect(lambda: self._choose(status=self.status.currentData(), cut_deg=None))
        self.area.activated.connect(self._choose_area)
        for field, (box, _) in self.limits.items():
            box.valueChanged.connect(partial(self._choose_limit, field))
            # Until the box has let go of the focus, the review's keys would be typed into it.
            box.lineEdit().returnPressed.connect(self.chosen, Qt.ConnectionType.QueuedConnection)
        self._queue.counted.connect(self._show_filter)
        self._show_filter()

    def _lay_out(self) -> None:
        rest = QWidget()
        grid = QGridLayout(rest)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(4)
        grid.addWidget(row(self.status, self.area), 0, 0, 1, 4)
        boxes = [box for box, _ in self.limits.values()]
        for line, title, least, most in ((1, "Confidence", *boxes[:2]), (2, "Length", *boxes[2:])):
            for place, widget in enumerate((QLabel(title), least, QLabel("to"), most)):
                grid.addWidget(widget, line, place)
        for place in (1, 3):
            grid.setColumnStretch(place, 1)
        for field in (self.order, self.class_name, self.status, self.area, *boxes):
            field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        first = row(self.order, self.class_name, self.more)
        first.layout().setSpacing(4)
        first.layout().setStretch(0, 3)
        first.layout().setStretch(1, 2)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(4)
        column.addWidget(first)
        column.addWidget(rest)
        rest.hide()
        self.more.toggled.connect(rest.setVisible)

    def _choose(self, **changes: Any) -> None:
        self._queue.refilter(**changes)
        self.chosen.emit()

    def _choose_order(self) -> None:
        if self.order.currentData() != SIMILAR:
            self._choose(order=self.order.currentData(), cut_deg=None)
        elif not self._session.attempt(self._session.show_similar):
            self._show_filter()

    def _choose_area(self) -> None:
        def choose() -> None:
            area = self.area.area()
            self._choose(area_wkt=None if area is None else area.asWkt())

        if not self._session.attempt(choose):
            self.area.setCurrentIndex(ALL)
            choose()

    def _choose_limit(self, field: str, value: float) -> None:
        self._queue.refilter(**{field: value / self.limits[field][1] or None})

    def _show_filter(self) -> None:
        wanted = self._queue.filter
        names = [None, *sorted(self._queue.classes.union(filter(None, [wanted.class_name])), key=str.casefold)]
        if self.class_name.count() != len(names):
            self.class_name.clear()
            for name in names:
                self.class_name.addItem(name or "All classes", name)
        self.class_name.setCurrentIndex(names.index(wanted.class_name))
        self.order.setCurrentIndex(list(ORDERS).index(wanted.order))
        self.status.setCurrentIndex(list(_STATUSES).index(wanted.status))
        for field, (box, scale) in self.limits.items():
            if not box.hasFocus():
                with QSignalBlocker(box):
                    box.setValue((getattr(wanted, field) or 0) * scale)
        in_use = [wanted.status != UNREVIEWED, wanted.area_wkt, *(getattr(wanted, field) for field in self.limits)]
        self.more.setText(str(sum(map(bool, in_use)) or ""))


def _limit(most: int, decimals: int, unit: str) -> QgsDoubleSpinBox:
    box = QgsDoubleSpinBox()
    box.setRange(0, most)
    box.setDecimals(decimals)
    box.setSuffix(unit)
    box.setKeyboardTracking(False)
    box.setClearValueMode(QgsDoubleSpinBox.ClearValueMode.MinimumValue, "any")
    return box
