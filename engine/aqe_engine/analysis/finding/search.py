"""Searching scenes for the like of some boxes on them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import shapely

from aqe_contract.learning import evenly
from aqe_engine.analysis.finding.proposals import Ranker, profiles, propose
from aqe_engine.analysis.finding.segmentation import PATCH_PX, Cutout, Segmenter
from aqe_engine.devices import cores
from aqe_engine.geometry.boxes import CENTRE, DETECTION, Array, W, envelopes
from aqe_engine.geometry.nms import leaders
from aqe_engine.imagery.scene import Scene
from aqe_engine.reporting import Reporter

TILE_PX = 1024
NEARBY_PIXELS = 30_000_000
"""The first tiles, up to so many pixels, are those that a search learns the background from."""

_WIDTH_PX = 24  # of the narrower examples, on the grid that is searched
_MOST_LENGTH_PX = 200
_MOST_ZOOM = 4
_MARGINS_PX = (32, 256)
_MOST_CUTOUTS = 150
_DRAWN_WEIGHT = 0.6
_MOST_REPEATS = 8
_BACKGROUND_CUTOUTS = (100, 400)  # the fewest, for a small area, and the most
_MOST_IOU = 0.2
_LEAST_CHANCE = 0.02
_STAGE = "Finding more"


class Tile(NamedTuple):
    """`ground` is the part of the tile that is to be searched, on the scene's grid."""

    scene: Scene
    left: int
    top: int
    ground: shapely.Geometry


class Placed(NamedTuple):
    scene: Scene
    box: Array


class Decisions(NamedTuple):
    """`drawn` includes the boxes that the analyst corrected."""

    drawn: list[Placed]
    accepted: list[Placed]
    rejected: list[Placed]


def suited_pixel(sides: Array, finest: float) -> float:
    """Return the pixel size at which to search for boxes with these (n, 2) sides, in their unit."""
    length = np.median(sides[:, 0])
    width = np.quantile(sides[:, 1], 0.2)
    return float(max(width / _WIDTH_PX, length / _MOST_LENGTH_PX, finest / _MOST_ZOOM))


def tiles_of(scene: Scene, area: shapely.Geometry) -> list[Tile]:
    left, top = np.mgrid[: scene.width : TILE_PX, : scene.height : TILE_PX].reshape(2, -1)
    squares = shapely.box(left, top, left + TILE_PX, top + TILE_PX)
    with scene:
        bounds = scene.data_bounds()
    if bounds is not None:
        squares = squares[np.unique(shapely.STRtree(squares).query(shapely.box(*bounds.T))[1])]
    grounds = shapely.intersection(squares, area)
    starts = shapely.bounds(squares)[:, :2].astype(int).tolist()
    return [Tile(scene, x, y, ground) for (x, y), ground in zip(starts, grounds, strict=True) if ground.area]


def count_nearby(tiles: Sequence[Tile]) -> int:
    pixels = np.cumsum([tile.ground.envelope.area for tile in tiles])
    return int(np.searchsorted(pixels, NEARBY_PIXELS, "right"))


def search(tiles: Sequence[Tile], decisions: Decisions, is_round: bool, report: Reporter) -> list[Array]:
    """Return each tile's detections, whose score is a rough chance. Those of two tiles may overlap at the seam."""
    random = np.random.default_rng(0)
    report.progress(_STAGE, 0, len(tiles))
    nearby = count_nearby(tiles)
    true = _balanced(_cutouts(decisions.drawn), _cutouts(decisions.accepted))
    false = _cutouts(decisions.rejected)
    segmenter = Segmenter(true, _background(tiles[:nearby], random), is_round, random)
    lengths_px = [each.box[W] for each in true]
    margin_px = _rounded_up(np.clip(0.6 * np.quantile(lengths_px, 0.9), *_MARGINS_PX))

    def propose_in(tile: Tile) -> tuple[Array, Array]:
        left, top, right, bottom = np.floor(tile.ground.bounds).astype(int).tolist()
        width = _rounded_up(right - left + 2 * margin_px)
        height = _rounded_up(bottom - top + 2 * margin_px)
        chances = segmenter(tile.scene.read(left - margin_px, top - margin_px, width, height))
        boxes = propose(chances, is_round)
        features = profiles(chances, boxes, is_round)
        boxes[:, CENTRE] += (left - margin_px, top - margin_px)
        is_own = shapely.contains_xy(tile.ground, *boxes[:, CENTRE].T)
        return boxes[is_own], features[is_own]

    found: list[Array] = []
    waiting = []
    ranker = None
    last_tiles = {tile.scene: number for number, tile in enumerate(tiles, 1)}
    pool = ThreadPoolExecutor(cores())
    try:
        for done, proposals in enumerate(pool.map(propose_in, tiles), 1):
            waiting.append(proposals)
            # A review may have more rasters than can be open at once.
            if last_tiles[scene := tiles[done - 1].scene] == done:
                scene.close()
            if done >= nearby:
                ranker = ranker or Ranker(segmenter, true, false, np.concatenate([each for _, each in waiting]), random)
                found += [_detections(boxes, ranker(features)) for boxes, features in waiting]
                waiting = []
            report.progress(_STAGE, done, len(tiles))
    finally:
        pool.shutdown(cancel_futures=True)
    return found


def suppressed(detections: Array) -> Array:
    """Return the best box of each object. A box that lies inside a better one is a part of it."""
    leader = leaders(detections["box"], detections["score"], detections["label"], _MOST_IOU, whole_px=0)
    return detections[leader == np.arange(len(leader))]


def _detections(boxes: Array, chances: Array) -> Array:
    detections = np.zeros(len(boxes), DETECTION)
    detections["box"] = boxes
    detections["score"] = chances
    detections["sigma_rad"] = np.nan
    return suppressed(detections[chances >= _LEAST_CHANCE])


def _balanced(drawn: list[Cutout], accepted: list[Cutout]) -> list[Cutout]:
    """Repeat the drawn boxes. Accepted ones are those that were easy to find, and their outlines are the head's own."""
    repeats = round(_DRAWN_WEIGHT * len(accepted) / max(len(drawn), 1))
    return drawn * min(max(repeats, 1), _MOST_REPEATS) + accepted


def _cutouts(placed: Sequence[Placed]) -> list[Cutout]:
    """A box that is longer than a tile could not be found, and would fill the memory."""
    placed = [each for each in placed if each.box[W] <= TILE_PX]
    return [_cutout(*placed[index]) for index in evenly(np.arange(len(placed)), _MOST_CUTOUTS)]


def _cutout(scene: Scene, box: Array) -> Cutout:
    """It has room for the patches that augmentation cuts from it."""
    left, top, right, bottom = envelopes(box)
    start = np.array([left, top]).astype(int) - PATCH_PX // 2
    width = _rounded_up(right - left + PATCH_PX)
    height = _rounded_up(bottom - top + PATCH_PX)
    moved = box.copy()
    moved[CENTRE] -= start
    return Cutout(scene.read(int(start[0]), int(start[1]), width, height), moved)


def _background(tiles: Sequence[Tile], random: np.random.Generator) -> list[Cutout]:
    bounds = shapely.bounds([tile.ground for tile in tiles])
    areas = shapely.area([tile.ground for tile in tiles])
    count = int(np.clip(2 * areas.sum() / PATCH_PX**2, *_BACKGROUND_CUTOUTS))
    cutouts = []
    for index in np.sort(random.choice(len(tiles), count, p=areas / areas.sum())).tolist():
        centre = random.uniform(bounds[index, :2], bounds[index, 2:])
        cutouts.append(_cutout(tiles[index].scene, np.array([*centre, PATCH_PX / 2, PATCH_PX / 2, 0])))
    # Ground without imagery is black, and a little of it is enough to learn from.
    cutouts.sort(key=lambda cutout: not cutout.pixels.any())
    shown = sum(cutout.pixels.any() for cutout in cutouts)
    return cutouts[: shown + shown // 10 + 1]


def _rounded_up(side_px: float) -> int:
    """The backbone takes sides that are multiples of its coarsest stride."""
    return 16 * math.ceil(side_px / 16)
