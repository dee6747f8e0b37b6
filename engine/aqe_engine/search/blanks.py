"""The parts of a tile that have no imagery, which are skipped and recorded as not searched."""

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_engine.search.tiling import CELL_PX, Tile

_RIM_PX = 8  # the edge of a blank is traced more finely than a car is long


def cells_with_imagery(pixels: Array, cell_px: int = CELL_PX) -> Array:
    """Tell, for each cell of a window, whether any of its pixels is not black."""
    rows = len(pixels) // cell_px
    return pixels.reshape(rows, cell_px, -1).max(1).reshape(rows, -1, 3 * cell_px).any(2)


def in_core(cells: Array, tile: Tile, cell_px: int = CELL_PX) -> Array:
    """Cut a window's cells down to the tile's core."""
    left, top, right, bottom = np.subtract(tile.core, (tile.left, tile.top) * 2) // cell_px
    return cells[top:bottom, left:right]


def blank_bounds(pixels: Array, has_imagery: Array, tile: Tile) -> Array:
    """Return (n, 4) bounds that cover the core's blanks. Black smaller than a cell is shadow, and no blank."""
    if has_imagery.all():
        return np.zeros((0, 4), int)
    if not in_core(has_imagery, tile).any():
        return np.array([tile.core])
    near_a_blank = cv2.dilate((~has_imagery).view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    is_blank = near_a_blank.repeat(CELL_PX // _RIM_PX, 0).repeat(CELL_PX // _RIM_PX, 1)
    is_blank &= ~cells_with_imagery(pixels, _RIM_PX)
    steps = np.diff(in_core(is_blank, tile, _RIM_PX).astype(np.int8), prepend=0, append=0)
    (row, first), last = np.nonzero(steps > 0), np.nonzero(steps < 0)[1]
    return np.column_stack([first, row, last, row + 1]) * _RIM_PX + tile.core[:2] * 2
