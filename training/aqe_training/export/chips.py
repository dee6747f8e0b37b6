"""Cutting a reviewed scene into chips that say nothing untrue in a format where all unlabelled ground is background."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from rasterio.features import rasterize

from aqe_engine.geometry.boxes import Array, corners
from aqe_training.labels.review import ReviewedScene
from aqe_training.labels.windows import cut
from aqe_training.sample import Checked, Sample

CHIP_PX = 1024
COLLAR_PX = 4
"""Shown round a box outside checked ground, so that its edges can be seen."""


class Chip(NamedTuple):
    sample: Sample
    objects: Array
    """Polygons of all objects in view, in the scene's pixels. Each is hidden, unless it is the chip's own."""

    def is_visible(self) -> Array:
        """Tell, for each pixel, whether it is checked ground or belongs to one of the chip's boxes."""
        sample = self.sample
        left, top, width, height = sample.window
        own = shapely.polygons(corners(sample.boxes))
        collars = shapely.polygons(corners(sample.boxes + np.array([0, 0, 2, 2, 0]) * COLLAR_PX))
        hidden = shapely.transform(self.objects, lambda xy: xy - (left, top))
        # Smaller boxes lie on top: an undecided ship is hidden in an accepted harbour, but not the other way round.
        boxes = [*((box.area, box, 1) for box in own), *((2 * box.area, box, 0) for box in hidden)]
        layers = [(shape, 1) for shape in (*(each.area for each in sample.checked), *collars)]
        layers += [(box, value) for _, box, value in sorted(boxes, key=lambda item: -item[0])]
        return rasterize(layers, (height, width), dtype="uint8").astype(bool)


def cut_chips(scene: ReviewedScene, classes: frozenset[str]) -> Iterator[Chip]:
    """Yield chips that hold each box once and whole. Their background is the ground checked for all `classes`."""
    coverage = {frozenset(i for i, each in enumerate(scene.swept) if name in each.classes) for name in classes}
    grounds = [shapely.union_all([scene.swept[i].area for i in indices]) for indices in coverage]
    whole = replace(scene.whole, checked=(Checked(shapely.intersection_all(grounds), classes),), rejected=())
    objects = np.concatenate([shapely.polygons(corners(whole.boxes)), scene.unknown[shapely.area(scene.unknown) > 0]])
    nearby = shapely.STRtree(objects)
    for sample in cut(whole, CHIP_PX, COLLAR_PX):
        yield Chip(sample, objects[nearby.query(sample.footprint())])
