"""The unit of work: read a batch of tiles, run the network, and reduce its candidates to boxes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rasterio.env import set_gdal_config

from aqe_engine.geometry.boxes import DETECTION, Array
from aqe_engine.geometry.nms import nms_aq
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.search.runner import load_runner
from aqe_engine.search.tiling import CELL_PX, Tile

CACHE_BYTES = 2**26
_MIN_COARSE_LENGTH_PX = 256


class Findings(NamedTuple):
    """What a batch found, on the scene's grid, and the (n, 4) bounds of the ground in it that had no imagery."""

    detections: Array
    blanks: Array


@dataclass(frozen=True, eq=False)
class Finder:
    """Searches tiles of one scene. It can be called from any thread, or sent to another machine."""

    scene: Scene
    model: Model
    options: Options
    device: str
    streams: int

    def __call__(self, tiles: list[Tile]) -> Findings:
        set_gdal_config(
            "GDAL_CACHEMAX", CACHE_BYTES + self.scene.cached_bytes_a_row * tiles[0].height * tiles[0].reduction
        )
        pixels = np.zeros((len(tiles), tiles[0].height, tiles[0].width, 3), np.uint8)
        for tile, window in zip(tiles, pixels, strict=True):
            window[:] = self.scene.read(tile.left, tile.top, tile.width, tile.height, tile.reduction)
        is_seen = [_cells_with_imagery(window, tile) for tile, window in zip(tiles, pixels, strict=True)]
        blanks = [_blank_bounds(cells, tile) for tile, cells in zip(tiles, is_seen, strict=True) if tile.reduction == 1]

        found = [np.zeros(0, DETECTION)]
        if busy := [i for i, cells in enumerate(is_seen) if cells.any()]:
            runner = load_runner(self.model, self.device, self.options.precision, self.streams)
            rows = runner(pixels if len(busy) == len(tiles) else pixels[busy], self.options.score_floor)
            found += [self._reduce(rows[rows[:, 0] == n], tiles[i], is_seen[i]) for n, i in enumerate(busy)]
        return Findings(np.concatenate(found), np.concatenate([np.zeros((0, 4), int), *blanks]))

    def _reduce(self, rows: Array, tile: Tile, is_seen: Array) -> Array:
        # A tile answers for its core's cells, wherever their boxes are centred, so no object falls between two tiles.
        column, row = ((rows[:, 1:3] + (tile.left, tile.top) - tile.core[:2]) // CELL_PX).astype(int).T
        is_core = (column >= 0) & (row >= 0) & (column < is_seen.shape[1]) & (row < is_seen.shape[0])
        rows = rows[is_core][is_seen[row[is_core], column[is_core]]]

        detections = np.zeros(len(rows), DETECTION)
        detections["box"] = rows[:, 3:8]
        detections["box"][:, :2] += (tile.left, tile.top)
        detections["box"][:, :4] *= tile.reduction
        detections["sigma_rad"] = rows[:, 8] * self.model.card.sigma_scale
        detections["label"], detections["score"] = rows[:, 9:].argmax(1), rows[:, 9:].max(1)
        return nms_aq(detections[self._is_plausible(detections, tile)])

    def _is_plausible(self, detections: Array, tile: Tile) -> Array:
        length_px = np.maximum(detections["box"][:, 2], detections["box"][:, 3])
        is_plausible = length_px >= (0 if tile.reduction == 1 else _MIN_COARSE_LENGTH_PX)
        if self.options.size_limits and (gsd_m := self.scene.view.gsd_m):
            limits = np.array([each.length_m or (0, np.inf) for each in self.model.card.classes])[detections["label"]]
            is_plausible &= (limits[:, 0] <= length_px * gsd_m) & (length_px * gsd_m <= limits[:, 1])
        return is_plausible


def _cells_with_imagery(pixels: Array, tile: Tile) -> Array:
    """Tell, for each cell of the core, whether any of its pixels is not black."""
    left, top, right, bottom = np.subtract(tile.core, (tile.left, tile.top) * 2)
    core = pixels[top:bottom, left:right]
    rows = len(core) // CELL_PX
    return core.reshape(rows, CELL_PX, -1).max(1).reshape(rows, -1, 3 * CELL_PX).any(2)


def _blank_bounds(is_seen: Array, tile: Tile) -> Array:
    """Return the bounds of each run of blank cells along a row."""
    if not is_seen.any():
        return np.array([tile.core])
    steps = np.diff(is_seen.astype(np.int8), prepend=1, append=1)
    (row, first), last = np.nonzero(steps < 0), np.nonzero(steps > 0)[1]
    return np.column_stack([first, row, last, row + 1]) * CELL_PX + tile.core[:2] * 2
