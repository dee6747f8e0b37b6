"""The unit of work: read a batch of tiles, run the network, and reduce its candidates to boxes."""

from typing import NamedTuple

import numpy as np

from aqe_engine.geometry.boxes import DETECTION, Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.process import size_block_cache
from aqe_engine.search.blanks import blank_bounds, cells_with_imagery, in_core
from aqe_engine.search.candidates import LARGE_PX, VOTING_SHARE, Sieve, as_candidates, as_detections, length_px
from aqe_engine.search.runner import load_runner
from aqe_engine.search.thorough import LOOKS, Look, consensus
from aqe_engine.search.tile_reader import TileReader
from aqe_engine.search.tiling import CELL_PX, Tile
from aqe_engine.search.workers import STREAMS

_WEAK_SIGHTING = 0.05


class Findings(NamedTuple):
    """What a batch found, on the scene's grid, and the (n, 4) bounds of the ground in it that had no imagery."""

    detections: Array
    blanks: Array


class _Window(NamedTuple):
    tile: Tile
    pixels: Array
    has_imagery: Array  # for each cell of the core


class Finder:
    """Searches tiles of one scene. It can be called from any thread, or sent to another machine."""

    def __init__(self, scene: Scene, model: Model, options: Options, device: str, streams: int = STREAMS) -> None:
        self.scene, self.model, self.options, self.device = scene, model, options, device
        self.sieve = Sieve(model.card, options.min_score, scene.view.gsd_m if options.size_limits else None)
        self._streams, self._reader = streams, TileReader(scene)

    def __call__(self, tiles: list[Tile]) -> Findings:
        rows_read = tiles[0].height * tiles[0].reduction
        size_block_cache(self.scene.cached_bytes_a_row * rows_read)
        blanks, busy = [np.zeros((0, 4), int)], []
        for tile in tiles:
            pixels = self._reader.read(tile)
            has_imagery = cells_with_imagery(pixels)
            if tile.reduction == 1:
                blanks.append(blank_bounds(pixels, has_imagery, tile))
            if (core := in_core(has_imagery, tile)).any():
                busy.append(_Window(tile, pixels, core))
        return Findings(np.concatenate([np.zeros(0, DETECTION), *self._search(busy)]), np.concatenate(blanks))

    def _search(self, windows: list[_Window]) -> list[Array]:
        """Return the detections in each window."""
        if not windows:
            return []
        pixels = windows[0].pixels[None] if len(windows) == 1 else np.stack([window.pixels for window in windows])
        floor = self.options.score_floor
        if not self.options.thorough:
            return self._look(pixels, windows, Look(), floor)
        # A weak sighting still counts towards the mean of the looks.
        by_look = [self._look(pixels, windows, look, min(floor, _WEAK_SIGHTING)) for look in LOOKS]
        return [consensus(list(found), self.sieve, floor) for found in zip(*by_look, strict=True)]

    def _look(self, pixels: Array, windows: list[_Window], look: Look, min_score: float) -> list[Array]:
        runner = load_runner(self.model, self.device, self.options.precision, self._streams)
        pixels = look.apply(pixels)
        candidates = as_candidates(runner(pixels, VOTING_SHARE * min_score), self.model.card)
        look.undo(candidates, pixels.shape)
        found = (self._reduce(candidates[candidates["image"] == index], each) for index, each in enumerate(windows))
        return [detections[detections["score"] >= min_score] for detections in found]

    def _reduce(self, candidates: Array, window: _Window) -> Array:
        # A tile answers for its core's cells, wherever their boxes are centred, so no object falls between two tiles.
        tile, is_own = window.tile, np.pad(window.has_imagery, 1)
        cells = (candidates["cell"] + np.subtract((tile.left, tile.top), tile.core[:2])) // CELL_PX + 1
        column, row = cells.astype(int).clip(0, np.subtract(is_own.shape[::-1], 1)).T
        detections = as_detections(candidates[is_own[row, column]], self.model.card)
        detections["box"][:, :2] += (tile.left, tile.top)
        detections["box"][:, :4] *= tile.reduction
        if tile.reduction > 1:
            detections = detections[length_px(detections) >= LARGE_PX]
        return self.sieve.fuse(self.sieve.plausible(detections))
