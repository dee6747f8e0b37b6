"""The histogram of σ, with a handle that sets the queue's cut."""

from __future__ import annotations

import math
from collections import Counter

from qgis.PyQt.QtCore import QPointF, QRectF, Qt, pyqtSignal
from qgis.PyQt.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen
from qgis.PyQt.QtWidgets import QWidget

from aqe_plugin.review import style
from aqe_plugin.review.core.tally import BIN_DEG

# The last bar also holds everything beyond it.
LAST_DEG = 15
MARGIN_PX = 8


class Histogram(QWidget):
    cut_chosen = pyqtSignal(float)

    def __init__(self) -> None:
        super().__init__()
        self._bins: Counter[float] = Counter()
        self.cut_deg = 0.0
        self._dragging = False
        self.setFixedHeight(self.fontMetrics().height() + 44)
        self.setCursor(Qt.CursorShape.SplitHCursor)
        self.setAccessibleName("Least angle doubt in the queue")
        self.setToolTip(
            "Boxes by the doubt in their angle. Those right of the handle are in the queue: drag it, or press [ and ]."
        )

    def show_bins(self, bins: Counter[float], cut_deg: float) -> None:
        self._bins = bins
        if not self._dragging:
            self.cut_deg = cut_deg
        self.update()

    def nudge(self, bins: int) -> None:
        self.cut_deg = min(max(self.cut_deg + bins * BIN_DEG, 0), LAST_DEG)
        self.cut_chosen.emit(self.cut_deg)

    def x_of(self, sigma_deg: float) -> float:
        return MARGIN_PX + (self.width() - 2 * MARGIN_PX) * sigma_deg / (LAST_DEG + BIN_DEG)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._dragging = True
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        bins = round((event.pos().x() - MARGIN_PX) / (self.x_of(BIN_DEG) - MARGIN_PX))
        self.cut_deg = min(max(bins * BIN_DEG, 0), LAST_DEG)
        self.update()

    def mouseReleaseEvent(self, _: QMouseEvent) -> None:
        self._dragging = False
        self.cut_chosen.emit(self.cut_deg)

    def paintEvent(self, _: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        ink = self.palette().windowText().color()
        text_px = self.fontMetrics().height()
        floor = self.height() - text_px - 1
        bars: Counter[float] = Counter()
        for edge_deg, boxes in self._bins.items():
            bars[min(edge_deg, LAST_DEG)] += boxes
        painter.setPen(QPen(self.palette().shadow().color(), 0.4))
        for edge_deg, boxes in (+bars).items():
            # A square root keeps the doubtful tail, which is the point, in sight beside the peak.
            height = max(2, (floor - 6) * math.sqrt(boxes / max(bars.values())))
            painter.setOpacity(1 if edge_deg >= min(self.cut_deg, LAST_DEG) else 0.35)
            painter.setBrush(style.sigma_colour(edge_deg))
            painter.drawRect(QRectF(self.x_of(edge_deg), floor - height, self.x_of(BIN_DEG) - MARGIN_PX - 1, height))

        painter.setPen(ink)
        painter.setOpacity(0.8)
        painter.drawLine(QPointF(MARGIN_PX, floor), QPointF(self.width() - MARGIN_PX, floor))
        for tick_deg in range(0, LAST_DEG + 1, 5):
            label = f"±{tick_deg}°"
            width = self.fontMetrics().horizontalAdvance(label)
            left = min(max(self.x_of(tick_deg) - width / 2, 0), self.width() - width)
            painter.drawText(QPointF(left, floor + self.fontMetrics().ascent() + 1), label)

        painter.setOpacity(1)
        x = self.x_of(min(self.cut_deg, LAST_DEG))
        painter.setPen(QPen(ink, 1.5))
        painter.drawLine(QPointF(x, 5), QPointF(x, floor))
        painter.setBrush(ink)
        painter.drawEllipse(QPointF(x, 6), 4, 4)
        above = sum(boxes for edge_deg, boxes in self._bins.items() if edge_deg >= self.cut_deg)
        label = f"{above:,} at ±{self.cut_deg:g}° or worse" if self.cut_deg else "any angle"
        width = self.fontMetrics().horizontalAdvance(label)
        left = self.width() - MARGIN_PX - width
        painter.drawText(QPointF(left if left > x + 9 else x - width - 9, self.fontMetrics().ascent()), label)
