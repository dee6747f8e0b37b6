"""The pixels of the coarse pass. Decoding a file is a quarter of a job's work, so it is not done a second time."""

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.search.blanks import in_core
from aqe_engine.search.tiling import COARSE_REDUCTION, Tile


class Overview:
    """A reduced scene, pieced together from the fine tiles that any thread has read, unless the file has its own.

    Ground for which there is no piece, as after a resume or on a cluster, is read and reduced to the same pixels.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._pieces: dict[tuple[int, int], Array] = {}  # by their top-left corner

    def keep(self, tile: Tile, pixels: Array) -> None:
        """Take the pixels of a fine tile."""
        if not self._scene.has_overviews:
            left, top = (edge // COARSE_REDUCTION for edge in tile.core[:2])
            self._pieces[left, top] = _reduced(in_core(pixels, tile, 1))

    def read(self, tile: Tile) -> Array:
        """Return the pixels of a coarse tile, and forget those above it."""
        if self._scene.has_overviews:
            return self._scene.read(tile.left, tile.top, tile.width, tile.height, COARSE_REDUCTION)
        pixels = np.zeros((tile.height, tile.width, 3), np.uint8)
        is_missing = np.ones((tile.height, tile.width), np.uint8)
        for (left, top), piece in self._pieces.copy().items():
            x, y, (height, width) = left - tile.left, top - tile.top, piece.shape[:2]
            if y + height <= 0:
                self._pieces.pop((left, top), None)
            elif -width < x < tile.width and y < tile.height:
                place = np.s_[max(y, 0) : y + height, max(x, 0) : x + width]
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
