"""Pictures of boxes, each turned so that its box stands upright with any front on top: in a grid, or alone."""

from __future__ import annotations

from qgis.core import QgsMapRendererSequentialJob, QgsMapSettings, QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import QModelIndex, QObject, QPointF, QRectF, QSize, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QHideEvent, QImage, QPainter, QPaintEvent, QPen, QPolygonF, QTransform
from qgis.PyQt.QtWidgets import QListWidget, QStyle, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from aqe_plugin.aqe_contract.schema import CANDIDATES, REJECTED, UNREVIEWED
from aqe_plugin.review import style
from aqe_plugin.review.core.gallery import Gallery
from aqe_plugin.review.core.ground import Box, Front, arrowhead
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.gui.map_view import SELECTED_COLOUR
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, RunRecord
from aqe_plugin.review.style import style_raster
from aqe_plugin.wording import percent

# Twice the size on the screen, for dense displays.
CHIP_PX = 160
# A chip is this many box lengths across.
CHIP_LENGTHS = 1.7

Pose = tuple[object, ...]


def _pose(detection: Detection) -> Pose:
    """Return what a chip depends on."""
    return tuple(detection.row.get(field) for field in ("geom", "heading_deg", "azimuth_deg"))


class Chips(QObject):
    """Renders in the background, one chip at a time."""

    ready = pyqtSignal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._images: dict[Pose, QImage] = {}
        self._wanted: list[Detection] = []
        self._job: QgsMapRendererSequentialJob | None = None
        self._rasters: dict[str, QgsRasterLayer] = {}

    def image(self, detection: Detection) -> QImage | None:
        """Return the chip once it is ready. It is a null image if the raster is missing."""
        return self._images.get(_pose(detection))

    def want(self, detections: list[Detection]) -> None:
        """Render these, in order, and forget all others."""
        poses = set(map(_pose, detections))
        self._images = {pose: image for pose, image in self._images.items() if pose in poses}
        self._wanted = detections
        if self._job is None:
            self._render_next()

    def close(self) -> None:
        """Stop, and let go of the rasters, whose style may have changed by the next time."""
        self._wanted = []
        self._images = {}
        if job := self._job:
            job.finished.disconnect()
            job.cancel()
        self._job = None
        self._rasters = {}

    def _render_next(self) -> None:
        review = self._session.review
        for detection in self._wanted:
            if self.image(detection) is not None:
                continue
            run = review.run_of(detection.row)
            raster = self._session.rasters.raster(run)
            if raster is None:
                self._images[_pose(detection)] = QImage()
                continue
            box = review.box(detection)
            self._job = QgsMapRendererSequentialJob(self._settings(raster, run, box))
            # Queued, as the job must not be freed while it is still sending the signal.
            pose = _pose(detection)
            self._job.finished.connect(
                lambda job=self._job, pose=pose, box=box: self._finish(job, pose, box),
                Qt.ConnectionType.QueuedConnection,
            )
            self._job.start()
            break
        self.ready.emit()

    def _settings(self, raster: QgsRasterLayer, run: RunRecord, box: Box) -> QgsMapSettings:
        if raster.id() not in self._rasters:
            copy = raster.clone()
            self._rasters[raster.id()] = copy
            copy.setScaleBasedVisibility(False)
            style_raster(copy, run)
        ground = self._session.review.ground
        settings = QgsMapSettings()
        settings.setLayers([self._rasters[raster.id()]])
        settings.setDestinationCrs(ground.crs)
        settings.setTransformContext(QgsProject.instance().transformContext())
        settings.setBackgroundColor(QColor("black"))
        settings.setOutputSize(QSize(CHIP_PX * 3 // 2, CHIP_PX * 3 // 2))
        settings.setExtent(ground.frame(box).square(CHIP_LENGTHS * box.longer_side * 1.05))
        return settings

    def _finish(self, job: QgsMapRendererSequentialJob, pose: Pose, box: Box) -> None:
        if self._job is None or job is not self._job:
            return
        # QGIS draws the CRS's own axes. Turning is done here, on the ground, where a box has right angles.
        frame = self._session.review.ground.frame(box)
        patch = job.renderedImage()
        scale = job.mapSettings().mapUnitsPerPixel() * CHIP_PX / (CHIP_LENGTHS * box.longer_side)
        upright = [scale * value for value in (frame.x_right, -frame.x_ahead, -frame.y_right, frame.y_ahead)]
        chip = QImage(CHIP_PX, CHIP_PX, QImage.Format.Format_RGB32)
        chip.fill(0)
        painter = QPainter(chip)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(QTransform(*upright, CHIP_PX / 2, CHIP_PX / 2))
        painter.drawImage(-patch.width() // 2, -patch.height() // 2, patch)
        painter.end()
        self._images[pose] = chip
        self._job = None
        self._render_next()


class ChipDelegate(QStyledItemDelegate):
    def __init__(self, view: QListWidget, session: Session, chips: Chips, gallery: Gallery) -> None:
        super().__init__(view)
        self._view = view
        self._session = session
        self._chips = chips
        self._gallery = gallery

    def sizeHint(self, *_: object) -> QSize:
        return self._view.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        detection = self._gallery.page[index.row()]
        suggestion = self._gallery.suggestion_at(index.row())
        cell = QRectF(option.rect).adjusted(1, 1, -1, -1)
        painter.save()
        _paint_chip(painter, cell, self._session, detection, self._chips.image(detection), suggestion)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setPen(QPen(QColor(SELECTED_COLOUR), 3, join=Qt.PenJoinStyle.MiterJoin))
            painter.drawRect(cell.adjusted(1, 1, -1, -1))
        painter.restore()


class CloseUp(QWidget):
    """The selected box, for when the map shows a whole cell and the box is small on it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._chips = Chips(session, self)
        self._chips.ready.connect(self.update)
        session.selection.changed.connect(self._follow)

    def hideEvent(self, _: QHideEvent) -> None:
        self._chips.close()

    def paintEvent(self, _: QPaintEvent) -> None:
        if detection := self._session.selection.single:
            side = min(self.width(), self.height())
            cell = QRectF((self.width() - side) / 2, 0, side, side)
            _paint_chip(QPainter(self), cell, self._session, detection, self._chips.image(detection), None)

    def _follow(self) -> None:
        if self.isVisible():
            self._chips.want(self._session.selection.detections[:1])
            self.update()


def _paint_chip(
    painter: QPainter,
    cell: QRectF,
    session: Session,
    detection: Detection,
    image: QImage | None,
    suggestion: str | None,
) -> None:
    painter.setRenderHints(QPainter.RenderHint.Antialiasing | QPainter.RenderHint.SmoothPixmapTransform)
    painter.fillRect(cell, QColor("#303030"))
    if image is not None:
        painter.setOpacity(0.3 if detection.status == REJECTED else 1)
        painter.drawImage(cell, image)
        painter.setOpacity(1)
    _paint_box(painter, cell, session.review, detection)
    font = painter.font()
    font.setPixelSize(10)
    painter.setFont(font)
    strip = QRectF(cell.left(), cell.bottom() - 13, cell.width(), 13)
    if suggestion:
        _paint_text(painter, strip, f"{suggestion}?", QColor("#1f5fbf"))
    else:
        _paint_text(painter, strip, detection.class_name, QColor(0, 0, 0, 150))
    badge = QRectF(cell.right() - 18, cell.top() + 3, 15, 15)
    if detection.status == REJECTED:
        _paint_text(painter, badge, "✕", QColor("#c4421a"))
    elif detection.status != UNREVIEWED:
        _paint_text(painter, badge, "✓", QColor("#00805f"))
    elif not suggestion and (confidence := session.index.confidence_of(detection)) is not None:
        _paint_text(painter, QRectF(cell.right() - 30, cell.top(), 30, 13), percent(confidence), QColor(0, 0, 0, 150))


def _paint_box(painter: QPainter, cell: QRectF, review: Review, detection: Detection) -> None:
    box = review.box(detection)
    scale = cell.height() / CHIP_LENGTHS / (box.longer_side or 1)
    outline = QRectF(0, 0, scale * box.width, scale * box.length)
    outline.moveCenter(cell.center())
    waiting = detection.status == UNREVIEWED
    colour = style.sigma_colour(review.sigma_deg(detection.row)) if waiting else QColor(style.KEPT_COLOUR)
    line = (
        QPen(QColor(style.CANDIDATE_COLOUR), 1, Qt.PenStyle.DashLine) if detection.table == CANDIDATES else QPen(colour)
    )
    for pen in (QPen(QColor(0, 0, 0, 110), 2.2), line):
        painter.setPen(pen)
        painter.drawRect(outline)
    if box.front is Front.AHEAD:
        painter.setPen(QPen(QColor(0, 0, 0, 170), 0.8))
        painter.setBrush(line.color())
        painter.drawPolygon(
            QPolygonF([cell.center() + QPointF(right, -ahead) * scale for right, ahead in arrowhead(box)])
        )
        painter.setBrush(Qt.BrushStyle.NoBrush)


def _paint_text(painter: QPainter, place: QRectF, text: str, background: QColor) -> None:
    painter.fillRect(place, background)
    painter.setPen(QColor("white"))
    text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, int(place.width()))
    painter.drawText(place, Qt.AlignmentFlag.AlignCenter, text)
