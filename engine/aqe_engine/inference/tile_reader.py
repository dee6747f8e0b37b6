"""Reading the tiles of both passes while decoding the file only once, and finding where they have no imagery."""

import threading

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.tiling import CELL_PX, COARSE_REDUCTION, Tile

_RIM_PX = 8  # the edge of a blank is traced more finely than a car is long


class TileReader:
    """Pieces coarse tiles together from the fine ones that any thread has read, unless the file has overviews.

    Ground for which there is no piece, as after a resume or on a cluster, is read and reduced to the same pixels.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._pieces: dict[Tile, tuple[threading.Lock, Array]] = {}  # each locked until it is filled

    def read(self, tile: Tile) -> Array:
        """Return the pixels of a tile of either pass."""
        if self._scene.has_overviews:
            return self._scene.read(tile.left, tile.top, tile.width, tile.height, tile.reduction)
        return self._fine(tile) if tile.reduction == 1 else self._coarse(tile)

    def _fine(self, tile: Tile) -> Array:
        left, top, right, bottom = (edge // COARSE_REDUCTION for edge in tile.core)
        filling = threading.Lock()
        piece = np.zeros((bottom - top, right - left, 3), np.uint8)
        with filling:
            self._pieces[tile] = filling, piece
            pixels = self._scene.read(tile.left, tile.top, tile.width, tile.height)
            piece[:] = _reduced(in_core(pixels, tile, 1))
        return pixels

    def _coarse(self, tile: Tile) -> Array:
        pixels = np.zeros((tile.height, tile.width, 3), np.uint8)
        is_missing = np.ones((tile.height, tile.width), np.uint8)
        for fine, (filling, piece) in self._pieces.copy().items():
            x = fine.core[0] // COARSE_REDUCTION - tile.left
            y = fine.core[1] // COARSE_REDUCTION - tile.top
            height, width = piece.shape[:2]
            if y + height <= 0:
                self._pieces.pop(fine, None)  # the rows above are done with
            elif -width < x < tile.width and y < tile.height:
                place = np.s_[max(y, 0) : y + height, max(x, 0) : x + width]
                with filling:
                    pixels[place] = piece[max(-y, 0) : tile.height - y, max(-x, 0) : tile.width - x]
                is_missing[place] = 0
        inside = np.subtract((self._scene.height, self._scene.width), 1) // COARSE_REDUCTION + 1
        x, y, width, height = cv2.boundingRect(is_missing[: inside[0] - tile.top, : inside[1] - tile.left])
        if width:
            window = (COARSE_REDUCTION * px for px in (tile.left + x, tile.top + y, width, height))
            pixels[y : y + height, x : x + width] = _reduced(self._scene.read(*window))
        return pixels


def _reduced(pixels: Array) -> Array:
    return cv2.resize(pixels, None, fx=1 / COARSE_REDUCTION, fy=1 / COARSE_REDUCTION, interpolation=cv2.INTER_AREA)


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
    row, first = np.nonzero(steps > 0)
    last = np.nonzero(steps < 0)[1]
    return np.column_stack([first, row, last, row + 1]) * _RIM_PX + tile.core[:2] * 2
