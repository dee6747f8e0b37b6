"""Cutting a reviewed scene into chips that say nothing untrue in a format where all unlabelled ground is background."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from rasterio.features import rasterize

from aqe_engine.geometry.boxes import Array, corners, envelopes
from aqe_training.labels.review import ReviewedScene
from aqe_training.labels.windows import cut
from aqe_training.sample import Checked, Sample

_SUBPIXEL_BITS = 4
CHIP_PX = 1024
COLLAR_PX = 4
"""Shown round a box outside checked ground, so that its edges can be seen."""


class Chip(NamedTuple):
    sample: Sample
    hidden: Array
    """The boxes in view that are undecided or another chip's, in the scene's pixels."""

    def is_visible(self) -> Array:
        """Tell, for each pixel, whether it is checked ground or belongs to one of the chip's boxes."""
        sample = self.sample
        left, top, width, height = sample.window
        shown = rasterize([each.area for each in sample.checked], (height, width), dtype="uint8")
        collars = sample.boxes + np.array([0, 0, 2, 2, 0]) * COLLAR_PX
        hidden = self.hidden - (left, top, 0, 0, 0)
        boxes = np.concatenate([collars, sample.boxes, hidden])
        is_shown = np.arange(len(boxes)) < 2 * len(collars)
        # Smaller boxes lie on top: an undecided ship is hidden in an accepted harbour, but not the other way round.
        sizes = boxes[:, 2] * boxes[:, 3] * np.where(is_shown, 1, 2)
        sizes[: len(collars)] = np.inf
        points = ((corners(boxes) - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        for index in np.argsort(-sizes):
            cv2.fillConvexPoly(shown, points[index], [int(is_shown[index])], shift=_SUBPIXEL_BITS)
        return shown.astype(bool)


def cut_chips(scene: ReviewedScene, classes: frozenset[str]) -> Iterator[Chip]:
    """Yield chips that hold each box once and whole. Their background is the ground checked for all `classes`."""
    coverage = {frozenset(i for i, each in enumerate(scene.swept) if name in each.classes) for name in classes}
    grounds = [shapely.union_all([scene.swept[i].area for i in indices]) for indices in coverage]
    whole = replace(scene.whole, checked=(Checked(shapely.intersection_all(grounds), classes),), rejected=())
    objects = np.concatenate([whole.boxes, scene.unknown])
    nearby = shapely.STRtree(shapely.box(*envelopes(objects).T))
    for sample in cut(whole, CHIP_PX, COLLAR_PX):
        in_view = objects[nearby.query(sample.footprint())]
        own = set(map(tuple, sample.boxes[:, :2].tolist()))
        yield Chip(sample, in_view[[tuple(xy) not in own for xy in (in_view[:, :2] - sample.window[:2]).tolist()]])
