"""Copying the pixels of a layer that QGIS shows and the engine cannot read, with their bands and bit depth."""

from __future__ import annotations

import shutil
from pathlib import Path

from osgeo import gdal
from qgis.core import QgsFeedback, QgsGeometry, QgsRasterBlock, QgsRasterBlockFeedback, QgsRasterLayer

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.download import DEFAULT_GSD_M, plan_download, within_limit
from aqe_plugin.inputs.grid import Grid, Piece, new_tiff
from aqe_plugin.inputs.rasters import gdal_name, is_remote, layer_title

QGIS_ONLY_SUFFIXES = (".ecw", ".sid", ".kea")  # the engine would open KEA as bare HDF5, without its place

_MARGIN_PX = 256  # so that an object on the area's edge is seen whole


def needs_handover(layer: QgsRasterLayer) -> bool:
    """Tell whether it is known beforehand. Of other formats, it is known once the engine has tried."""
    return layer.providerType() != "gdal" or layer.source().lower().endswith(QGIS_ONLY_SUFFIXES)


def may_need_handover(layer: QgsRasterLayer) -> bool:
    """A copy is no cure for a server that fails, nor for a file that is gone and shown from QGIS's memory."""
    name = gdal_name(layer)
    return not is_remote(name) and (name.startswith("/vsi") or not Path(name).is_absolute() or Path(name).exists())


class Handover:
    """Made on the main thread, and saved on any. `if_unreadable` is what to say if QGIS cannot read it either."""

    stage = "copying the pixels"

    def __init__(self, layer: QgsRasterLayer, area: QgsGeometry | None, path: Path) -> None:
        self.path = path
        self.title = layer_title(layer)
        self.if_unreadable = f"QGIS cannot read all of “{self.title}”. It may be damaged, or out of reach."
        self._grid = _own_grid(layer, area)
        self._provider = layer.dataProvider().clone()
        self._bands = range(1, layer.bandCount() + 1)
        self._type = max(map(self._provider.dataType, self._bands), key=QgsRasterBlock.typeSize)

    def save(self, feedback: QgsFeedback) -> str:
        """Write the pixels, and return no warning: a copy is whole or fails."""
        size = self._grid.megapixels * 1e6 * len(self._bands) * QgsRasterBlock.typeSize(self._type)
        if size > shutil.disk_usage(self.path.parent).free:
            raise Refusal(
                f"The engine needs a copy of “{self.title}”, and its {size / 1e9:,.1f} GB do not fit in "
                f"{self.path.parent}. Choose a smaller area, or another folder."
            )
        # QGIS numbers its data types and colour interpretations as GDAL does.
        with new_tiff(
            self.path, self._grid, len(self._bands), int(self._type), ["PHOTOMETRIC=MINISBLACK"], feedback
        ) as tiff:
            for number in self._bands:
                self._describe(number, tiff.dataset.GetRasterBand(number))
            for piece in self._grid.pieces(feedback):
                for number in self._bands:
                    tiff.write(piece, number, self._values(piece, number))
        return ""

    def _describe(self, number: int, band: gdal.Band) -> None:
        provider = self._provider
        band.SetDescription(provider.generateBandName(number).partition(": ")[2])
        if provider.sourceHasNoDataValue(number) and provider.useSourceNoDataValue(number):
            band.SetNoDataValue(provider.sourceNoDataValue(number))
        meaning = int(provider.colorInterpretation(number))
        if meaning == gdal.GCI_PaletteIndex:
            palette = gdal.ColorTable()
            for entry in provider.colorTable(number):
                palette.SetColorEntry(int(entry.value), entry.color.getRgb())
            band.SetColorTable(palette)
        elif meaning in (gdal.GCI_RedBand, gdal.GCI_GreenBand, gdal.GCI_BlueBand, gdal.GCI_AlphaBand):
            band.SetColorInterpretation(meaning)

    def _values(self, piece: Piece, number: int) -> bytes:
        reading = QgsRasterBlockFeedback()
        block = self._provider.block(number, piece.extent, piece.width, piece.height, reading)
        if reading.errors() or not block.isValid() or not block.convert(self._type):
            raise Refusal(self.if_unreadable)
        return bytes(block.data())


def _own_grid(layer: QgsRasterLayer, area: QgsGeometry | None) -> Grid:
    if not layer.width() or not layer.height():
        return plan_download(layer, area, DEFAULT_GSD_M)
    step_x = layer.extent().width() / layer.width()
    step_y = layer.extent().height() / layer.height()
    whole = QgsGeometry.fromRect(layer.extent())
    grid = Grid.over(layer, area.buffer(_MARGIN_PX * step_x, 2).intersection(whole) if area else whole, step_x, step_y)
    return within_limit(grid) if layer.providerType() == "wcs" else grid
