"""Pictures of boxes, each turned so that its box stands upright."""

from __future__ import annotations

from qgis.core import QgsMapRendererSequentialJob, QgsMapSettings, QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import QObject, QSize, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor, QImage, QPainter, QTransform

from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.records import Detection, Run
from aqe_plugin.review.session import Session
from aqe_plugin.review.style import style_raster

# Twice the size on the screen, for dense displays.
CHIP_PX = 160
# A chip is this many box lengths across.
CHIP_LENGTHS = 1.7


class Chips(QObject):
    """Renders in the background, one chip at a time."""

    ready = pyqtSignal()

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._images: dict[bytes, QImage] = {}
        self._wanted: list[Detection] = []
        self._job: QgsMapRendererSequentialJob | None = None
        self._rasters: dict[str, QgsRasterLayer] = {}

    def image(self, detection: Detection) -> QImage | None:
        """Return the chip once it is ready. It is a null image if the raster is missing."""
        return self._images.get(detection.row["geom"])

    def want(self, detections: list[Detection]) -> None:
        """Render these, in order, and forget all others."""
        shapes = {detection.row["geom"] for detection in detections}
        self._images = {shape: image for shape, image in self._images.items() if shape in shapes}
        self._wanted = detections
        if self._job is None:
            self._render_next()

    def close(self) -> None:
        """Stop, and let go of the rasters, whose style may have changed by the next time."""
        self._wanted, self._images = [], {}
        if job := self._job:
            job.finished.disconnect()
            job.cancel()
        self._job, self._rasters = None, {}

    def _render_next(self) -> None:
        review = self._session.review
        for detection in self._wanted:
            if self.image(detection) is not None:
                continue
            run = review.run_of(detection.row)
            raster = self._session.imagery.raster(run)
            if raster is None:
                self._images[detection.row["geom"]] = QImage()
                continue
            box = review.ground.box(detection.geometry)
            self._job = QgsMapRendererSequentialJob(self._settings(raster, run, box))
            # Queued, as the job must not be freed while it is still sending the signal.
            self._job.finished.connect(
                lambda job=self._job, shape=detection.row["geom"], box=box: self._finish(job, shape, box),
                Qt.ConnectionType.QueuedConnection,
            )
            self._job.start()
            break
        self.ready.emit()

    def _settings(self, raster: QgsRasterLayer, run: Run, box: Box) -> QgsMapSettings:
        if raster.id() not in self._rasters:
            self._rasters[raster.id()] = copy = raster.clone()
            copy.setScaleBasedVisibility(False)
            style_raster(copy, run)
        ground = self._session.review.ground
        settings = QgsMapSettings()
        settings.setLayers([self._rasters[raster.id()]])
        settings.setDestinationCrs(ground.crs)
        settings.setTransformContext(QgsProject.instance().transformContext())
        settings.setBackgroundColor(QColor("black"))
        settings.setOutputSize(QSize(CHIP_PX * 3 // 2, CHIP_PX * 3 // 2))
        settings.setExtent(ground.frame(box).square(CHIP_LENGTHS * box.length * 1.05))
        return settings

    def _finish(self, job: QgsMapRendererSequentialJob, shape: bytes, box: Box) -> None:
        if self._job is None or job is not self._job:
            return
        # QGIS draws the CRS's own axes. Turning is done here, on the ground, where a box has right angles.
        frame, patch = self._session.review.ground.frame(box), job.renderedImage()
        scale = job.mapSettings().mapUnitsPerPixel() * CHIP_PX / (CHIP_LENGTHS * box.length)
        upright = [scale * value for value in (frame.x_right, -frame.x_ahead, -frame.y_right, frame.y_ahead)]
        chip = QImage(CHIP_PX, CHIP_PX, QImage.Format.Format_RGB32)
        chip.fill(0)
        painter = QPainter(chip)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(QTransform(*upright, CHIP_PX / 2, CHIP_PX / 2))
        painter.drawImage(-patch.width() // 2, -patch.height() // 2, patch)
        painter.end()
        self._images[shape], self._job = chip, None
        self._render_next()
