"""The training loss, drawn as it comes."""

from __future__ import annotations

import math

from qgis.PyQt.QtCore import QPointF, QRectF, Qt
from qgis.PyQt.QtGui import QColor, QPainter, QPen, QPolygonF
from qgis.PyQt.QtWidgets import QWidget


class LossPlot(QWidget):
    """`points` are the share of training done and the loss there."""

    def __init__(self) -> None:
        super().__init__()
        self.points: list[tuple[float, float]] = []
        self.setFixedHeight(110)
        self.hide()

    def reset(self) -> None:
        self.points.clear()
        self.hide()

    def add(self, share_done: float, loss: float) -> None:
        if math.isfinite(loss):
            self.points.append((share_done, loss))
            self.show()
            self.update()

    def paintEvent(self, event: object) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        frame = QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5)
        painter.setPen(QColor(128, 128, 128, 130))
        painter.drawRect(frame)
        inner = frame.adjusted(6, 6, -6, -6)
        top = max(loss for _, loss in self.points) or 1

        def place(share_done: float, loss: float) -> QPointF:
            return QPointF(inner.left() + share_done * inner.width(), inner.bottom() - loss / top * inner.height())

        smooth, trend = self.points[0][1], []
        for count, (share_done, loss) in enumerate(self.points, 1):
            smooth += (loss - smooth) / min(count, 10)
            trend.append(place(share_done, smooth))
        painter.setPen(QColor(58, 150, 221, 80))
        painter.drawPolyline(QPolygonF([place(*point) for point in self.points]))
        painter.setPen(QPen(QColor(58, 150, 221), 2))
        painter.drawPolyline(QPolygonF(trend))
        painter.setPen(self.palette().color(self.foregroundRole()))
        painter.drawText(inner, Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft, f"Loss {smooth:.2f}")
