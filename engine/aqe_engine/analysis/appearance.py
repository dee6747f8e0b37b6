"""How each box looks, as a vector of features. Any box has one, whichever model found it or whoever drew it."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from aqe_engine import __version__
from aqe_engine.backends.loading import load_second_look
from aqe_engine.devices import cores
from aqe_engine.geometry.boxes import SIDES, Array
from aqe_engine.imagery.chips import blocks_of, cut_chips
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.second_look import long_side_first
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import LOOK_GRAPH

FEATURES = 352


def describe(scene: Scene, boxes: Array, on_done: Callable[[int], None] = lambda count: None) -> Array:
    """Return (n, FEATURES) from the second look of `fast`. `on_done` is told how many more boxes are finished."""
    look = load_second_look(find_model("fast"), "cpu")
    boxes = long_side_first(boxes)
    blocks = blocks_of(boxes)

    def describe_block(block: Array) -> Array:
        return look(cut_chips(scene, boxes[block]), boxes[block, SIDES])["features"]

    features = np.empty((len(boxes), FEATURES), np.float16)
    with ThreadPoolExecutor(cores()) as pool:
        for block, found in zip(blocks, pool.map(describe_block, blocks), strict=True):
            features[block] = found
            on_done(len(block))
    return features


def features_digest() -> str:
    """Return a name for the features that `describe` gives. Cached ones of another name are thrown away."""
    return hashlib.sha256((find_model("fast").card.sha256[LOOK_GRAPH] + __version__).encode()).hexdigest()[:16]
