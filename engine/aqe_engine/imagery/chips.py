"""Chips: small pictures of single boxes, turned and scaled so that every box lies level and is of one length."""

from typing import NamedTuple

import cv2
import numpy as np

from aqe_engine.geometry.boxes import CENTRE, THETA, Array, W
from aqe_engine.imagery.scene import Scene

CHIP_PX = 48
OBJECT_PX = 28
"""The second look's framing."""

_BLOCK_PX = 768  # the chips of one block are cut from one read
_MOST_REDUCTION_IN_MEMORY = 4
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Framing(NamedTuple):
    """The side of a chip, and a box's `w` in it."""

    chip_px: int
    object_px: int


LOOK_FRAMING = Framing(CHIP_PX, OBJECT_PX)


class Held(NamedTuple):
    """A window of the scene that has been read already."""

    left: int
    top: int
    pixels: Array


def blocks_of(boxes: Array, framing: Framing) -> list[Array]:
    """Return the boxes' indices in groups that lie close together and are of a like size."""
    reductions = _reductions(boxes, framing)
    places = np.column_stack([reductions, boxes[:, CENTRE][:, ::-1] // _BLOCK_PX])
    _, block, counts = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    return np.split(np.argsort(block, kind="stable"), np.cumsum(counts))[:-1]


def cut_chips(scene: Scene, boxes: Array, held: Held | None = None, framing: Framing = LOOK_FRAMING) -> Array:
    """Return (n, side, side, 3) for boxes on the scene's grid. `held` saves reading, and changes no chip."""
    side = framing.chip_px
    chips = np.empty((len(boxes), side, side, 3), np.uint8)
    for block in blocks_of(boxes, framing):
        reduction = int(_reductions(boxes[block[:1]], framing)[0])
        centres = boxes[block, CENTRE] / reduction
        steps = boxes[block, W] / reduction / framing.object_px
        cos = steps * np.cos(boxes[block, THETA])
        sin = steps * np.sin(boxes[block, THETA])
        reach = (np.abs(cos) + np.abs(sin))[:, None] * side / 2 + 2
        starts = np.floor(centres - reach).astype(int).clip(0)
        ends = np.minimum(np.ceil(centres + reach).astype(int), (scene.width // reduction, scene.height // reduction))
        ends = np.maximum(ends, starts + 1)
        origin = starts.min(0)
        x, y = origin.tolist()
        width, height = (ends.max(0) - origin).tolist()
        window = _read(scene, held, x, y, width, height, reduction)

        # Each chip is warped from its own part of the window, so that not even its rounding depends on the others.
        parts = np.hstack([starts - origin, ends - origin]).tolist()
        turns = np.transpose([(cos, -sin), (sin, cos)], (2, 0, 1))
        shifts = centres - starts - 0.5 - turns.sum(2) * (side - 1) / 2  # OpenCV counts from a pixel's centre
        warps = np.concatenate([turns, shifts[..., None]], 2)
        for index, (left, top, right, bottom), warp in zip(block.tolist(), parts, warps, strict=True):
            cv2.warpAffine(window[top:bottom, left:right], warp, (side, side), chips[index], _WARP_FLAGS)
    return chips


def _reductions(boxes: Array, framing: Framing) -> Array:
    """Return the power of two by which to reduce each box's ground, so that sampling it skips no pixels."""
    return 2 ** np.log2((boxes[:, W] / framing.object_px).clip(1)).astype(int)


def _read(scene: Scene, held: Held | None, left: int, top: int, width: int, height: int, reduction: int) -> Array:
    """Return a window of the reduced grid."""
    if reduction > _MOST_REDUCTION_IN_MEMORY:
        return scene.read(left, top, width, height, reduction)
    left, top, width, height = (reduction * each for each in (left, top, width, height))
    pixels = None
    if held and left >= held.left and top >= held.top:
        pixels = held.pixels[top - held.top :, left - held.left :][:height, :width]
    if pixels is None or pixels.shape[:2] != (height, width):
        pixels = scene.read(left, top, width, height)
    if reduction == 1:
        return pixels
    return cv2.resize(pixels, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)
