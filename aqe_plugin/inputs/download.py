"""Saving part of an XYZ, WMS or WMTS layer as a GeoTIFF, so that it can be searched now and trained on later."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path

from osgeo import gdal
from qgis.core import QgsFeedback, QgsGeometry, QgsPointXY, QgsRasterBlockFeedback, QgsRasterLayer
from qgis.PyQt.QtGui import QImage

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.grid import Grid, Piece, new_tiff
from aqe_plugin.inputs.rasters import layer_title
from aqe_plugin.inputs.server import Server
from aqe_plugin.shapes import ellipsoid_ruler

LIMIT_MEGAPIXELS = 250
DEFAULT_GSD_M = 0.3


def plan_download(layer: QgsRasterLayer, area: QgsGeometry | None, gsd_m: float) -> Grid:
    """Tiled layers are read at their nearest zoom level and on its grid, so that no pixel is resampled."""
    if not layer.isValid() or not layer.crs().isValid() or layer.extent().isEmpty():
        raise Refusal(f"“{layer_title(layer)}” did not load. Check the connection, and add the layer again.")
    area = area or QgsGeometry.fromRect(layer.extent())
    wanted = gsd_m / _metres_per_unit(Grid.over(layer, area, 1, 1))
    step = min(layer.dataProvider().nativeResolutions() or [wanted], key=lambda native: abs(math.log(native / wanted)))
    return within_limit(Grid.over(layer, area, step, step))


def within_limit(grid: Grid) -> Grid:
    if grid.megapixels > LIMIT_MEGAPIXELS:
        raise Refusal(f"{describe(grid)}. The limit is {LIMIT_MEGAPIXELS}: choose a smaller area.")
    return grid


def describe(grid: Grid) -> str:
    gsd_m = grid.step_y * _metres_per_unit(grid)
    return f"{grid.width_px:,} × {grid.height_px:,} px at {gsd_m:.2f} m: {grid.megapixels:,.1f} megapixels"


def _metres_per_unit(grid: Grid) -> float:
    bounds = grid.area.boundingBox()
    centre = bounds.center()
    span = bounds.height() / 100
    return ellipsoid_ruler(grid.crs).measureLine(centre, QgsPointXY(centre.x(), centre.y() + span)) / span


class Download:
    """Made on the main thread, and saved on any."""

    stage = "downloading"

    def __init__(self, layer: QgsRasterLayer, grid: Grid, path: Path) -> None:
        self.path = path
        self._grid = grid
        self._provider = layer.dataProvider().clone()
        self._server = Server(layer)

    def save(self, feedback: QgsFeedback) -> str:
        """Write RGBA pixels, transparent where none came, and return a warning if any are missing."""
        options = ["PREDICTOR=2", "PHOTOMETRIC=RGB", "ALPHA=YES"]
        asked_px = 0
        missing_px = 0
        with new_tiff(self.path, self._grid, 4, gdal.GDT_Byte, options, feedback) as tiff:
            for piece in self._grid.pieces(feedback):
                rgba = self._server.patiently(partial(self._rgba, piece), feedback)
                rgba = rgba or bytes(4 * piece.width * piece.height)
                asked_px += piece.width * piece.height
                missing_px += rgba[3::4].count(0)
                for band in range(4):
                    tiff.write(piece, band + 1, rgba[band::4])
            if missing_px == asked_px and not feedback.isCanceled():
                cause = self._server.cause or "Check the connection, or try a coarser resolution."
                raise Refusal(f"The server sent no imagery here. {cause}")
        if not missing_px:
            return ""
        share = max(missing_px / asked_px, 0.01)
        return f"{share:.0%} of the imagery did not load, and is recorded as not searched. {self._server.cause}".strip()

    def _rgba(self, piece: Piece, feedback: QgsRasterBlockFeedback) -> bytes:
        block = self._provider.block(1, piece.extent, piece.width, piece.height, feedback)
        image = block.image().convertToFormat(QImage.Format.Format_RGBA8888)
        return b"" if image.isNull() else image.constBits().asstring(image.sizeInBytes())
