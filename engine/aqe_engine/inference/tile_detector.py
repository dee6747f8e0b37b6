"""The unit of work: read a batch of tiles, run the network, reduce its candidates to boxes, and look at those again."""

from typing import NamedTuple

import numpy as np

from aqe_engine.backends.loading import load_backend
from aqe_engine.devices import STREAMS
from aqe_engine.geometry.boxes import CENTRE, DETECTION, SIDES, Array
from aqe_engine.imagery.chips import Held
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.postprocessing import LARGE_PX, VOTING_SHARE, PostProcessor, as_detections, length_px
from aqe_engine.inference.second_look import Refiner
from aqe_engine.inference.tile_reader import TileReader, blank_bounds, cells_with_imagery, in_core
from aqe_engine.inference.tiling import CELL_PX, Tile
from aqe_engine.inference.tta import AUGMENTATIONS, Augmentation, merge_augmented
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.process import size_block_cache

_WEAK_SCORE = 0.05
# An imported model's anchors are its boxes' centres, and two tiles can each put a centre just in the other's core.
_CENTRE_SLACK_PX = ((-8, -8), (-8, 8), (8, -8), (8, 8))


class BatchResult(NamedTuple):
    """What a batch found, on the scene's grid, and the (n, 4) bounds of the ground in it that had no imagery."""

    detections: Array
    blanks: Array


class _Window(NamedTuple):
    tile: Tile
    pixels: Array
    has_imagery: Array  # for each cell of the core

    @property
    def held(self) -> Held | None:
        return Held(self.tile.left, self.tile.top, self.pixels) if self.tile.reduction == 1 else None

    def answers_for(self, anchors: Array) -> Array:
        """Tell which (n, 2) points lie on the core's imagery.

        A box belongs to the tile that holds its anchor, wherever it is centred, so no object falls between two tiles.
        """
        is_own = np.pad(self.has_imagery, 1)
        core_origin = np.subtract(self.tile.core[:2], (self.tile.left, self.tile.top))
        cells = ((anchors - core_origin) // CELL_PX + 1).astype(int)
        rows, columns = is_own.shape
        return is_own[cells[:, 1].clip(0, rows - 1), cells[:, 0].clip(0, columns - 1)]


class TileDetector:
    """Searches tiles of one scene. It can be called from any thread, or sent to another machine."""

    def __init__(self, scene: Scene, model: Model, options: Options, device: str, streams: int = STREAMS) -> None:
        self.scene = scene
        self.model = model
        self.options = options
        self.device = device
        self.postprocessor = PostProcessor(
            model.card, options.min_score, scene.view.gsd_m if options.size_limits else None
        )
        self._refiner = Refiner(model, device, options.score_floor, scene.view.gsd_m) if options.second_look else None
        self._streams = streams
        self._reader = TileReader(scene)

    def __call__(self, tiles: list[Tile]) -> BatchResult:
        rows_read = tiles[0].height * tiles[0].reduction
        size_block_cache(self.scene.cached_bytes_a_row * rows_read)
        blanks = [np.zeros((0, 4), int)]
        windows = []
        for tile in tiles:
            pixels = self._reader.read(tile)
            has_imagery = cells_with_imagery(pixels)
            if tile.reduction == 1:
                blanks.append(blank_bounds(pixels, has_imagery, tile))
            if (core := in_core(has_imagery, tile)).any():
                windows.append(_Window(tile, pixels, core))
        return BatchResult(np.concatenate([np.zeros(0, DETECTION), *self._detect(windows)]), np.concatenate(blanks))

    def _detect(self, windows: list[_Window]) -> list[Array]:
        """Return the detections in each window."""
        if not windows:
            return []
        pixels = windows[0].pixels[None] if len(windows) == 1 else np.stack([window.pixels for window in windows])
        if not self._refiner:
            return self._first_look(pixels, windows, self.options.score_floor)
        found = self._first_look(pixels, windows, float(self._refiner.floors.min()))
        labels = self.model.card.labels_asked(self.options.classes)
        found = [each[np.isin(each["label"], labels)] for each in found]
        return [self._refiner(each, self.scene, window.held) for each, window in zip(found, windows, strict=True)]

    def _first_look(self, pixels: Array, windows: list[_Window], floor: float) -> list[Array]:
        if not self.options.thorough:
            return self._predict(pixels, windows, Augmentation(), floor)
        # A weak box still counts towards the mean of the copies.
        copies = [self._predict(pixels, windows, each, min(floor, _WEAK_SCORE)) for each in AUGMENTATIONS]
        return [merge_augmented(list(found), self.postprocessor, floor) for found in zip(*copies, strict=True)]

    def _predict(
        self, pixels: Array, windows: list[_Window], augmentation: Augmentation, min_score: float
    ) -> list[Array]:
        backend = load_backend(self.model, self.device, self.options.precision, self._streams)
        pixels = augmentation.apply(pixels)
        candidates = backend(pixels, VOTING_SHARE * min_score)
        augmentation.undo(candidates, pixels.shape)
        found = [self._postprocess(candidates[candidates["image"] == i], each) for i, each in enumerate(windows)]
        return [detections[detections["score"] >= min_score] for detections in found]

    def _postprocess(self, candidates: Array, window: _Window) -> Array:
        tile = window.tile
        shifts = _CENTRE_SLACK_PX if self.model.card.imported else ((0, 0),)
        is_own = np.any([window.answers_for(candidates["anchor"] + shift) for shift in shifts], 0)
        detections = as_detections(candidates[is_own], self.model.card)
        boxes = detections["box"]
        boxes[:, CENTRE] = (boxes[:, CENTRE] + (tile.left, tile.top)) * tile.reduction
        boxes[:, SIDES] *= tile.reduction
        if tile.reduction > 1:
            detections = detections[length_px(detections) >= LARGE_PX]
        return self.postprocessor.fuse(self.postprocessor.plausible(detections))
