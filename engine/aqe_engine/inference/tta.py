"""Test-time augmentation, which is `--thorough`: searching flipped and rescaled copies of a tile, and merging them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, Array, X, Y
from aqe_engine.geometry.nms import fused
from aqe_engine.inference.postprocessing import PostProcessor
from aqe_engine.inference.tiling import CELL_PX


class Augmentation(NamedTuple):
    """A tile scaled, and then flipped."""

    scale: float = 1.0
    flip_x: bool = False
    flip_y: bool = False

    def apply(self, pixels: Array) -> Array:
        """Return (N, H, W, 3) pixels changed, and padded to whole cells."""
        if self.scale != 1:
            how = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
            scaled = [cv2.resize(each, None, fx=self.scale, fy=self.scale, interpolation=how) for each in pixels]
            height, width = scaled[0].shape[:2]
            pixels = np.pad(scaled, [(0, 0), (0, -height % CELL_PX), (0, -width % CELL_PX), (0, 0)])
        if self.flip_x:
            pixels = pixels[:, :, ::-1]
        if self.flip_y:
            pixels = pixels[:, ::-1]
        return np.ascontiguousarray(pixels)

    def undo(self, candidates: Array, shape: tuple[int, ...]) -> None:
        """Move candidates, found in pixels of `shape` from `apply`, back to the tile's own pixels."""
        anchors = candidates["anchor"]
        boxes = candidates["box"]
        _, height, width, _ = shape
        for axis, is_flipped, side in ((X, self.flip_x, width), (Y, self.flip_y, height)):
            if is_flipped:
                anchors[:, axis] = side - anchors[:, axis]
                boxes[:, axis] = side - boxes[:, axis]
                boxes[:, THETA] = math.pi - boxes[:, THETA]
        anchors /= self.scale
        boxes[:, CENTRE] /= self.scale
        boxes[:, SIDES] /= self.scale


AUGMENTATIONS = (
    Augmentation(),
    Augmentation(flip_x=True, flip_y=True),
    Augmentation(scale=0.7, flip_x=True),
    Augmentation(scale=1.4, flip_y=True),
)


def merge_augmented(found: list[Array], postprocessor: PostProcessor, min_score: float) -> Array:
    """Merge what was found in each copy. Boxes are averaged; a score is halfway from the best to the mean of all.

    The mean alone would lose small objects, which cannot be seen in the reduced copy.
    """
    detections = np.concatenate(found)
    leader = postprocessor.leaders(detections)
    scores = detections["score"].astype(float)
    merged, has_voted = fused(detections, leader, scores**2)
    mean = np.bincount(leader, scores * has_voted)[np.unique(leader)] / len(found)
    merged["score"] = (merged["score"] + mean) / 2
    return merged[merged["score"] >= min_score]
