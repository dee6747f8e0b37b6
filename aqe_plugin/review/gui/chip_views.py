"""Drawing a chip with its box, class and status: in the gallery's grid, or on its own."""

from __future__ import annotations

from collections.abc import Callable

from qgis.PyQt.QtCore import QModelIndex, QRectF, QSize, Qt
from qgis.PyQt.QtGui import QColor, QHideEvent, QImage, QPainter, QPaintEvent, QPen
from qgis.PyQt.QtWidgets import QListWidget, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from aqe_plugin.review import style
from aqe_plugin.review.core.records import REJECTED, UNREVIEWED, Detection
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.gui.chips import CHIP_LENGTHS, Chips
from aqe_plugin.review.gui.map_view import SELECTED_COLOUR
from aqe_plugin.review.session import Session


class ChipDelegate(QStyledItemDelegate):
    def __init__(self, view: QListWidget, review: Review, chips: Chips, at: Callable[[int], Detection]) -> None:
        super().__init__(view)
        self._view, self._review, self._chips, self._at = view, review, chips, at

    def sizeHint(self, *_: object) -> QSize:
        return self._view.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        detection, cell = self._at(index.row()), QRectF(option.rect).adjusted(1, 1, -1, -1)
        painter.save()
        _paint_chip(painter, cell, self._review, detection, self._chips.image(detection))
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(QPen(QColor(SELECTED_COLOUR), 3, join=Qt.PenJoinStyle.MiterJoin))
            painter.drawRect(cell.adjusted(1, 1, -1, -1))
        painter.restore()


class CloseUp(QWidget):
    """The selected box, for when the map shows a whole cell and the box is small on it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._chips = session, Chips(session, self)
        self._chips.ready.connect(self.update)
        session.selection.changed.connect(self._follow)

    def hideEvent(self, _: QHideEvent) -> None:
        self._chips.close()

    def paintEvent(self, _: QPaintEvent) -> None:
        if detection := self._session.selection.single:
            side = min(self.width(), self.height())
            cell = QRectF((self.width() - side) / 2, 0, side, side)
            _paint_chip(QPainter(self), cell, self._session.review, detection, self._chips.image(detection))

    def _follow(self) -> None:
        if self.isVisible():
            self._chips.want(self._session.selection.detections[:1])
            self.update()


def _paint_chip(painter: QPainter, cell: QRectF, review: Review, detection: Detection, image: QImage | None) -> None:
    painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
    painter.fillRect(cell, QColor("#303030"))
    if image is not None:
        painter.setOpacity(0.3 if detection.status == REJECTED else 1)
        painter.drawImage(cell, image)
        painter.setOpacity(1)
    _paint_box(painter, cell, review, detection)
    _paint_caption(painter, cell, detection)


def _paint_box(painter: QPainter, cell: QRectF, review: Review, detection: Detection) -> None:
    box = review.ground.box(detection.geometry)
    length = cell.height() / CHIP_LENGTHS
    outline = QRectF(0, 0, length * box.width / box.length, length)
    outline.moveCenter(cell.center())
    waiting = detection.status == UNREVIEWED
    colour = style.sigma_colour(review.sigma_deg(detection.row)) if waiting else QColor(style.KEPT_COLOUR)
    for pen in (QPen(QColor(0, 0, 0, 110), 2.2), QPen(colour, 1)):
        painter.setPen(pen)
        painter.drawRect(outline)


def _paint_caption(painter: QPainter, cell: QRectF, detection: Detection) -> None:
    font = painter.font()
    font.setPixelSize(10)
    painter.setFont(font)
    strip = QRectF(cell.left(), cell.bottom() - 13, cell.width(), 13)
    painter.fillRect(strip, QColor(0, 0, 0, 150))
    painter.setPen(QColor("white"))
    name = painter.fontMetrics().elidedText(detection.class_name, Qt.TextElideMode.ElideRight, int(strip.width()))
    painter.drawText(strip, Qt.AlignmentFlag.AlignCenter, name)
    if detection.status != UNREVIEWED:
        rejected = detection.status == REJECTED
        badge = QRectF(cell.right() - 18, cell.top() + 3, 15, 15)
        painter.fillRect(badge, QColor("#c4421a" if rejected else "#00805f"))
        painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, "✕" if rejected else "✓")
