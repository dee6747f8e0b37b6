"""How each box looks, as a vector of features. Any box has one, whichever model found it or whoever drew it."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import resources

import cv2
import numpy as np
import onnxruntime

from aqe_engine import __version__
from aqe_engine.backends.onnx_backend import open_session
from aqe_engine.devices import cores
from aqe_engine.geometry.boxes import CENTRE, THETA, Array, W
from aqe_engine.imagery.scene import Scene

CHIP_PX = 64
FEATURES = 320
_OBJECT_PX = 34  # a box's long side in its chip
_BLOCK_PX = 768  # the chips of one block are cut from one read
_CHIPS_A_BATCH = 128


def describe(scene: Scene, boxes: Array, on_done: Callable[[int], None] = lambda count: None) -> Array:
    """Return (n, FEATURES) for boxes on a scene's grid. `on_done` is told how many more are finished."""
    reductions = 2 ** np.log2((boxes[:, W] / _OBJECT_PX).clip(1)).astype(int)
    blocks = np.column_stack([reductions, boxes[:, CENTRE][:, ::-1] // (_BLOCK_PX * reductions[:, None])])
    _, block_of, counts = np.unique(blocks, axis=0, return_inverse=True, return_counts=True)
    groups = np.split(np.argsort(block_of, kind="stable"), np.cumsum(counts))[:-1]

    def describe_group(group: Array) -> Array:
        chips = _chips(scene, boxes[group], int(reductions[group[0]]))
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


def _chips(scene: Scene, boxes: Array, reduction: int) -> Array:
    """Return a chip of each box, turned and scaled so that its long side lies level and is `_OBJECT_PX` long."""
    centres = boxes[:, CENTRE] / reduction
    steps = boxes[:, W] / reduction / _OBJECT_PX
    reach = steps.max() * CHIP_PX / np.sqrt(2) + 2
    left, top = np.floor(centres.min(0) - reach).astype(int).tolist()
    right, bottom = np.ceil(centres.max(0) + reach).astype(int).tolist()
    window = scene.read(left, top, right - left, bottom - top, reduction)

    cos = steps * np.cos(boxes[:, THETA])
    sin = steps * np.sin(boxes[:, THETA])
    turns = np.transpose([(cos, -sin), (sin, cos)], (2, 0, 1))
    # OpenCV counts from the centre of the first pixel.
    origins = centres - (left, top) - 0.5 - turns.sum(2) * (CHIP_PX - 1) / 2
    warps = np.concatenate([turns, origins[..., None]], 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.stack([cv2.warpAffine(window, warp, (CHIP_PX, CHIP_PX), flags=flags) for warp in warps])


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each block has a thread of its own
    return open_session(_network(), options)


def _network() -> bytes:
    return (resources.files("aqe_resources") / "appearance.onnx").read_bytes()
