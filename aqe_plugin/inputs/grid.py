"""The part of a layer whose pixels are saved for the engine, and the GeoTIFF that takes them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from osgeo import gdal
from qgis.core import QgsCoordinateReferenceSystem, QgsFeedback, QgsGeometry, QgsRasterLayer, QgsRectangle

from aqe_plugin.errors import Refusal

_PIECE_PX = 1024
_TIFF_OPTIONS = ["TILED=YES", "COMPRESS=DEFLATE", "ZLEVEL=1", "INTERLEAVE=BAND", "SPARSE_OK=YES", "BIGTIFF=IF_SAFER"]


class Piece(NamedTuple):
    extent: QgsRectangle
    column: int
    row: int
    width: int
    height: int


@dataclass(frozen=True)
class Grid:
    """Pixels that cover `area`. All but their numbers is in the units of the layer's own CRS."""

    area: QgsGeometry
    crs: QgsCoordinateReferenceSystem
    left: float
    top: float
    step_x: float
    step_y: float
    width_px: int
    height_px: int

    @classmethod
    def over(cls, layer: QgsRasterLayer, area: QgsGeometry, step_x: float, step_y: float) -> Grid:
        """Count from the layer's corner, so that at its own resolution no pixel is resampled."""
        bounds = area.boundingBox()
        whole = layer.extent()
        left = whole.xMinimum() + math.floor((bounds.xMinimum() - whole.xMinimum()) / step_x) * step_x
        top = whole.yMaximum() - math.floor((whole.yMaximum() - bounds.yMaximum()) / step_y) * step_y
        width_px = max(1, math.ceil(round((bounds.xMaximum() - left) / step_x, 3)))
        height_px = max(1, math.ceil(round((top - bounds.yMinimum()) / step_y, 3)))
        return cls(area, layer.crs(), left, top, step_x, step_y, width_px, height_px)

    @property
    def megapixels(self) -> float:
        return self.width_px * self.height_px / 1e6

    def pieces(self, feedback: QgsFeedback) -> Iterator[Piece]:
        """Yield those that touch the area, with progress, until cancelled."""
        rows = range(0, self.height_px, _PIECE_PX)
        columns = range(0, self.width_px, _PIECE_PX)
        for done, (row, column) in enumerate(itertools.product(rows, columns), 1):
            width = min(_PIECE_PX, self.width_px - column)
            height = min(_PIECE_PX, self.height_px - row)
            left = self.left + column * self.step_x
            top = self.top - row * self.step_y
            extent = QgsRectangle(left, top - height * self.step_y, left + width * self.step_x, top)
            if feedback.isCanceled():
                return
            if self.area.intersects(extent):
                yield Piece(extent, column, row, width, height)
                feedback.setProgress(100 * done / (len(rows) * len(columns)))


class Tiff:
    """A GeoTIFF that is being written. GDAL raises or returns its errors, as other plugins have set it to."""

    def __init__(self, path: Path, grid: Grid, bands: int, data_type: int, options: list[str]) -> None:
        size = grid.width_px, grid.height_px
        self.dataset = gdal.GetDriverByName("GTiff").Create(str(path), *size, bands, data_type, _TIFF_OPTIONS + options)
        if self.dataset is None:
            raise RuntimeError(gdal.GetLastErrorMsg())
        self.dataset.SetGeoTransform((grid.left, grid.step_x, 0, grid.top, 0, -grid.step_y))
        self.dataset.SetProjection(grid.crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED))

    def write(self, piece: Piece, band: int, values: bytes) -> None:
        if self.dataset.GetRasterBand(band).WriteRaster(*piece[1:], values) or self.dataset.FlushCache():
            raise RuntimeError(gdal.GetLastErrorMsg())


@contextmanager
def new_tiff(
    path: Path, grid: Grid, bands: int, data_type: int, options: list[str], feedback: QgsFeedback
) -> Iterator[Tiff]:
    """If the block fails or is cancelled, no file is left."""
    is_whole = False
    try:
        tiff = Tiff(path, grid, bands, data_type, options)
        try:
            yield tiff
        finally:
            del tiff.dataset  # which closes the file
        is_whole = not feedback.isCanceled()
    except RuntimeError as error:
        raise Refusal(f"{path} could not be written. Check the disk's free space, or choose another folder.") from error
    finally:
        if not is_whole:
            path.unlink(missing_ok=True)
            Path(f"{path}.aux.xml").unlink(missing_ok=True)
