"""`--thorough`: looking at a tile in several ways, and believing what the looks agree on."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.fusion import fused
from aqe_engine.search.candidates import Sieve
from aqe_engine.search.tiling import CELL_PX


class Look(NamedTuple):
    """A tile scaled, then mirrored left to right, then turned upside down."""

    scale: float = 1.0
    mirrored: bool = False
    inverted: bool = False

    def apply(self, pixels: Array) -> Array:
        """Return (N, H, W, 3) pixels as this look has them."""
        if self.scale != 1:
            how = cv2.INTER_AREA if self.scale < 1 else cv2.INTER_LINEAR
            pixels = np.stack(
                [cv2.resize(each, None, fx=self.scale, fy=self.scale, interpolation=how) for each in pixels]
            )
            pixels = np.pad(pixels, [(0, 0), *((0, -side % CELL_PX) for side in pixels.shape[1:3]), (0, 0)])
        return np.ascontiguousarray(pixels[:, :: -1 if self.inverted else 1, :: -1 if self.mirrored else 1])

    def undo(self, candidates: Array, shape: tuple[int, ...]) -> None:
        """Move candidates, found in pixels of `shape` from `apply`, back to the tile's own pixels."""
        cells, boxes = candidates["cell"], candidates["box"]
        for axis, (is_flipped, side) in enumerate(((self.mirrored, shape[2]), (self.inverted, shape[1]))):
            if is_flipped:
                cells[:, axis], boxes[:, axis] = side - cells[:, axis], side - boxes[:, axis]
                boxes[:, 4] = math.pi - boxes[:, 4]
        cells /= self.scale
        boxes[:, :4] /= self.scale


LOOKS = (Look(), Look(1, True, True), Look(0.7, True, False), Look(1.4, False, True))


def consensus(found: list[Array], sieve: Sieve, min_score: float) -> Array:
    """Merge what each look found. Boxes are averaged; a score is halfway from the best look's to the mean of all.

    The mean alone would lose small objects, which the reduced look cannot see.
    """
    detections = np.concatenate(found)
    leader = sieve.leaders(detections)
    scores = detections["score"].astype(float)
    merged, has_say = fused(detections, leader, scores**2)
    mean = np.bincount(leader, scores * has_say)[np.unique(leader)] / len(found)
    merged["score"] = (merged["score"] + mean) / 2
    return merged[merged["score"] >= min_score]
