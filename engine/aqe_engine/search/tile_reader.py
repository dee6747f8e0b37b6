"""Reading the tiles of both passes, while decoding the file only once."""

import threading

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.search.blanks import in_core
from aqe_engine.search.tiling import COARSE_REDUCTION, Tile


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
        filling, piece = threading.Lock(), np.zeros((bottom - top, right - left, 3), np.uint8)
        with filling:
            self._pieces[tile] = filling, piece
            pixels = self._scene.read(tile.left, tile.top, tile.width, tile.height)
            piece[:] = _reduced(in_core(pixels, tile, 1))
        return pixels

    def _coarse(self, tile: Tile) -> Array:
        pixels = np.zeros((tile.height, tile.width, 3), np.uint8)
        is_missing = np.ones((tile.height, tile.width), np.uint8)
        for fine, (filling, piece) in self._pieces.copy().items():
            x, y = fine.core[0] // COARSE_REDUCTION - tile.left, fine.core[1] // COARSE_REDUCTION - tile.top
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
