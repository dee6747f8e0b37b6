"""How each box looks, as a vector of features. Any box has one, whichever model found it or whoever drew it.

They are those of the detector's backbone. A review learns more from these than from the second look's.
"""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import resources

import numpy as np
import onnxruntime

from aqe_engine import __version__
from aqe_engine.backends.onnx_backend import open_session
from aqe_engine.devices import cores
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.chips import Framing, blocks_of, cut_chips
from aqe_engine.imagery.scene import Scene

FRAMING = Framing(chip_px=64, object_px=34)
FEATURES = 320
_CHIPS_A_BATCH = 128


def describe(scene: Scene, boxes: Array, on_done: Callable[[int], None] = lambda count: None) -> Array:
    """Return (n, FEATURES) for boxes on a scene's grid. `on_done` is told how many more are finished."""
    groups = blocks_of(boxes, FRAMING)

    def describe_group(group: Array) -> Array:
        chips = cut_chips(scene, boxes[group], framing=FRAMING)
        batches = np.split(chips, range(_CHIPS_A_BATCH, len(chips), _CHIPS_A_BATCH))
        return np.concatenate([_session().run(None, {"pixels": batch})[0] for batch in batches])

    features = np.empty((len(boxes), FEATURES), np.float16)
    with ThreadPoolExecutor(cores()) as pool:
        for group, found in zip(groups, pool.map(describe_group, groups), strict=True):
            features[group] = found
            on_done(len(group))
    return features


def features_digest() -> str:
    """Return a name for the features that `describe` gives. Cached ones of another name are thrown away."""
    return hashlib.sha256(_network() + __version__.encode()).hexdigest()[:16]


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each block has a thread of its own
    return open_session(_network(), options)


def _network() -> bytes:
    return (resources.files("aqe_resources") / "appearance.onnx").read_bytes()
