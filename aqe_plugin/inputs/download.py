"""Saving part of an XYZ, WMS or WMTS layer as a GeoTIFF, so that it can be searched now and trained on later."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsGeometry,
    QgsPointXY,
    QgsRasterBlock,
    QgsRasterBlockFeedback,
    QgsRasterDataProvider,
    QgsRasterFileWriter,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QObject, QThread
from qgis.PyQt.QtGui import QImage

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.rasters import layer_title
from aqe_plugin.shapes import ellipsoid_ruler
from aqe_plugin.task import Task

LIMIT_MEGAPIXELS = 250
DEFAULT_GSD_M = 0.3
_PIECE_PX = 1024


@dataclass(frozen=True)
class Download:
    """A grid of pixels in the layer's own CRS. `left`, `top` and `step` are in that CRS's units."""

    area: QgsGeometry
    crs: QgsCoordinateReferenceSystem
    left: float
    top: float
    step: float
    width_px: int
    height_px: int
    gsd_m: float

    @property
    def megapixels(self) -> float:
        return self.width_px * self.height_px / 1e6

    def extent(self, column: int, row: int, width_px: int, height_px: int) -> QgsRectangle:
        left = self.left + column * self.step
        top = self.top - row * self.step
        return QgsRectangle(left, top - height_px * self.step, left + width_px * self.step, top)

    def describe(self) -> str:
        return f"{self.width_px:,} × {self.height_px:,} px at {self.gsd_m:.2f} m: {self.megapixels:,.1f} megapixels"


def plan_download(layer: QgsRasterLayer, area: QgsGeometry | None, gsd_m: float) -> Download:
    """Tiled layers are read at their nearest zoom level and on its grid, so that no pixel is resampled."""
    if not layer.isValid() or not layer.crs().isValid() or layer.extent().isEmpty():
        raise Refusal(f"“{layer_title(layer)}” did not load. Check the connection, and add the layer again.")
    area = area or QgsGeometry.fromRect(layer.extent())
    bounds = area.boundingBox()
    whole = layer.extent()
    ruler = ellipsoid_ruler(layer.crs())
    centre = bounds.center()
    span = bounds.height() / 100
    metres_per_unit = ruler.measureLine(centre, QgsPointXY(centre.x(), centre.y() + span)) / span
    wanted = gsd_m / metres_per_unit
    step = min(layer.dataProvider().nativeResolutions() or [wanted], key=lambda native: abs(math.log(native / wanted)))
    left = whole.xMinimum() + math.floor((bounds.xMinimum() - whole.xMinimum()) / step) * step
    top = whole.yMaximum() - math.floor((whole.yMaximum() - bounds.yMaximum()) / step) * step
    width_px = math.ceil((bounds.xMaximum() - left) / step)
    height_px = math.ceil((top - bounds.yMinimum()) / step)
    download = Download(area, layer.crs(), left, top, step, width_px, height_px, step * metres_per_unit)
    if download.megapixels > LIMIT_MEGAPIXELS:
        raise Refusal(f"{download.describe()}. The limit is {LIMIT_MEGAPIXELS}: choose a smaller area.")
    return download


def fetch(provider: QgsRasterDataProvider, download: Download, path: Path, feedback: QgsRasterBlockFeedback) -> str:
    """Write RGBA pixels, transparent where none came, and return a warning if any are missing.

    Safe on any thread, given a clone of the layer's provider. If it fails or is cancelled, no file is left.
    """
    whole = False
    try:
        asked_px, missing_px = _write_pieces(provider, download, path, feedback)
        if feedback.isCanceled():
            return ""
        if missing_px == asked_px:
            raise Refusal("The server sent no imagery here. Check the connection, or try a coarser resolution.")
        whole = True
    finally:
        if not whole:
            path.unlink(missing_ok=True)
    if missing_px:
        return f"{max(missing_px / asked_px, 0.01):.0%} of the imagery did not load, and is recorded as not searched."
    return ""


def _write_pieces(
    provider: QgsRasterDataProvider, download: Download, path: Path, feedback: QgsRasterBlockFeedback
) -> tuple[int, int]:
    writer = QgsRasterFileWriter(str(path))
    options = "TILED=YES COMPRESS=DEFLATE ZLEVEL=1 PREDICTOR=2 INTERLEAVE=BAND PHOTOMETRIC=RGB ALPHA=YES SPARSE_OK=YES"
    # Renamed in QGIS 3.44.
    (getattr(writer, "setCreationOptions", None) or writer.setCreateOptions)(options.split())
    size = download.width_px, download.height_px
    tiff = writer.createMultiBandRaster(Qgis.DataType.Byte, *size, download.extent(0, 0, *size), download.crs, 4)
    unwritable = Refusal(f"{path} could not be written. Check the disk's free space, or choose another folder.")
    if tiff is None or not tiff.isValid():
        raise unwritable
    corners = list(itertools.product(range(0, download.height_px, _PIECE_PX), range(0, download.width_px, _PIECE_PX)))
    asked_px = 0
    missing_px = 0
    try:
        for done, (row, column) in enumerate(corners, 1):
            width = min(_PIECE_PX, download.width_px - column)
            height = min(_PIECE_PX, download.height_px - row)
            extent = download.extent(column, row, width, height)
            if feedback.isCanceled():
                break
            if not download.area.intersects(extent):
                continue
            rgba = _rgba(provider.block(1, extent, width, height, feedback)) or bytes(4 * width * height)
            asked_px += width * height
            missing_px += rgba[3::4].count(0)
            for band in range(4):
                block = QgsRasterBlock(Qgis.DataType.Byte, width, height)
                block.setData(rgba[band::4])
                if not tiff.writeBlock(block, band + 1, column, row):
                    raise unwritable
            feedback.setProgress(100 * done / len(corners))
    finally:
        # Closes the file, which a traceback that holds this frame would put off.
        del tiff
    return asked_px, missing_px


def _rgba(block: QgsRasterBlock) -> bytes:
    image = block.image().convertToFormat(QImage.Format.Format_RGBA8888)
    return b"" if image.isNull() else image.constBits().asstring(image.sizeInBytes())


class _DownloadThread(QThread):
    def __init__(self, layer: QgsRasterLayer, download: Download, path: Path, parent: QObject) -> None:
        super().__init__(parent)
        self.feedback = QgsRasterBlockFeedback()
        self.warning = ""
        self.error = "The download stopped unexpectedly."
        self._provider = layer.dataProvider().clone()
        self._download = download
        self._path = path

    def run(self) -> None:
        try:
            self.warning = fetch(self._provider, self._download, self._path, self.feedback)
            self.error = ""
        except Refusal as refusal:
            self.error = str(refusal)


class DownloadTask(Task):
    def __init__(self, layer: QgsRasterLayer, download: Download, path: Path, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = _DownloadThread(layer, download, path, self)
        self._thread.feedback.progressChanged.connect(self._report)
        self._thread.finished.connect(self._conclude)
        self._thread.start()

    def cancel(self) -> None:
        self._thread.feedback.cancel()

    def abandon(self) -> None:
        super().abandon()
        self._thread.wait()

    def _report(self, percent: float) -> None:
        self.progressed.emit({"stage": "downloading", "done": percent, "total": 100})

    def _conclude(self) -> None:
        self._thread.wait()
        self.deleteLater()
        if self._thread.feedback.isCanceled():
            self.cancelled.emit()
        elif self._thread.error:
            self.failed.emit(self._thread.error)
        else:
            if self._thread.warning:
                self.warned.emit(self._thread.warning)
            self.succeeded.emit({})
