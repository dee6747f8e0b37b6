"""The training loss, drawn as it comes."""

from __future__ import annotations

import math

from qgis.PyQt.QtCore import QPointF, QRectF, Qt
from qgis.PyQt.QtGui import QColor, QPainter, QPen, QPolygonF
from qgis.PyQt.QtWidgets import QWidget


class LossPlot(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.losses: list[float] = []
        self.setFixedHeight(110)
        self.hide()

    def reset(self) -> None:
        self.losses.clear()
        self.hide()

    def add(self, loss: float) -> None:
        if math.isfinite(loss):
            self.losses.append(loss)
            self.show()
            self.update()

    def paintEvent(self, event: object) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        frame = QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5)
        painter.setPen(QColor(128, 128, 128, 130))
        painter.drawRect(frame)
        inner = frame.adjusted(6, 6, -6, -6)
        top = max(self.losses) or 1
        step_px = inner.width() / max(len(self.losses) - 1, 10)

        def place(index: int, loss: float) -> QPointF:
            return QPointF(inner.left() + index * step_px, inner.bottom() - loss / top * inner.height())

        smooth = 0.0
        trend = []
        for index, loss in enumerate(self.losses):
            smooth += (loss - smooth) / min(index + 1, 10)
            trend.append(place(index, smooth))
        painter.setPen(QColor(58, 150, 221, 80))
        painter.drawPolyline(QPolygonF([place(*point) for point in enumerate(self.losses)]))
        painter.setPen(QPen(QColor(58, 150, 221), 2))
        painter.drawPolyline(QPolygonF(trend))
        painter.setPen(self.palette().color(self.foregroundRole()))
        painter.drawText(inner, Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft, f"Loss {smooth:.2f}")
