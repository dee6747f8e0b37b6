"""Labelled imagery, whatever format it came in."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely

from aqe_engine.geometry.boxes import CENTRE, SIDES, Array
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.imagery.view import View
from aqe_engine.inference.plan import gsd_for_class
from aqe_engine.models.card import Card
from aqe_engine.reporting import Silence

MIN_SIDE_PX = 0.01
"""A label that is thinner has no area, and is left out."""


class Checked(NamedTuple):
    """Ground on which every object of `classes` is labelled, so that the rest of it is background for them."""

    area: shapely.Geometry
    classes: frozenset[str]


@dataclass(frozen=True, eq=False)
class Sample:
    """A window of a scene, small enough to hold decoded, and what is known to be in it.

    All geometry is in the window's own pixels. A box is an example of its class wherever it lies. Other ground teaches
    something only where `checked` says so: a fully labelled image is checked all over for its set's classes, and a
    rejected box is checked for the class that it was wrongly given.
    """

    name: str
    place: str
    """Samples of one place may show the same objects, so they are never split between training and validation."""
    path: str
    view: View | None
    """How to read `path`, where that is recorded. None reads it as `aqe detect` would, at its own resolution."""
    window: tuple[int, int, int, int]  # left, top, width, height on the scene's grid
    boxes: Array  # (n, 5)
    names: Array  # (n,) str
    difficult: Array  # (n,) bool; such boxes count neither for nor against in a score
    checked: tuple[Checked, ...]
    gsd_m: float | None = None
    outlines: Array | None = None
    """(n, 4, 2): the quadrilaterals as they were drawn, if `boxes` were fitted to such. Benchmarks score on these."""
    rejected: tuple[Checked, ...] = ()
    """Each box that an analyst rejected or gave another class, on its own. `checked` holds their ground as well."""
    native_m: float | None = None
    """The side of the file's own pixels, once `measured` has found it. The scene's grid then follows `gsd_m`."""
    has_front: Array | None = None
    """(n,) bool: whether a box's theta points to its object's front, so that `w` lies along the body."""

    def subset(self, rows: Array) -> "Sample":
        """Return the sample with only some of its boxes."""
        columns = {name: getattr(self, name) for name in ("boxes", "names", "difficult", "outlines", "has_front")}
        return replace(self, **{name: values[rows] for name, values in columns.items() if values is not None})

    def fronts(self) -> Array:
        """Return `has_front`, which is false throughout where the labels say nothing of fronts."""
        return np.zeros(len(self.boxes), bool) if self.has_front is None else self.has_front

    def footprint(self) -> shapely.Polygon:
        """Return the window on the scene's grid."""
        left, top, width, height = self.window
        return shapely.box(left, top, left + width, top + height)

    def scene(self) -> Scene:
        return self._at_own_gsd(Scene(self.path, self.view) if self.view else open_scene(self.path, report=Silence()))

    def grid(self) -> Scene:
        """Return the scene's grid, without the cost of choosing bands and a stretch."""
        scene = Scene(self.path, self.view or View((1,)))
        return self._at_own_gsd(scene if self.view else scene.at(scene.native_m))

    def pixels(self) -> Array:
        with self.scene() as scene:
            return scene.read(*self.window)

    def _at_own_gsd(self, scene: Scene) -> Scene:
        return scene.at(self.gsd_m, picture_m=self.native_m) if self.native_m else scene


def measured(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples with the size of their files' pixels, by the CRS, the labels or the camera, if any tells."""
    natives: dict[tuple[str, View | None], float | None] = {}
    result = []
    for sample in samples:
        if (key := (sample.path, sample.view)) not in natives:
            with sample.grid() as grid:
                natives[key] = grid.native_m or sample.gsd_m or grid.camera_m
        result.append(replace(sample, gsd_m=sample.gsd_m or natives[key], native_m=natives[key]))
    return result


def as_searched(samples: Iterable[Sample], card: Card, label: int = 0) -> list[Sample]:
    """Return measured samples at the resolution at which `aqe detect` will look for one of a card's classes."""
    changes: dict[tuple[str, View | None], tuple[float, Array]] = {}
    result = []
    for sample in samples:
        if not sample.native_m:
            result.append(sample)
            continue
        if (key := (sample.path, sample.view)) not in changes:
            with sample.grid() as grid:
                gsd_m = gsd_for_class(card, label, sample.native_m, is_picture=not grid.crs) or sample.native_m
                with grid.at(gsd_m) as target:
                    changes[key] = gsd_m, grid.scale_to(target)
        result.append(_rescaled(sample, *changes[key]))
    return result


def _rescaled(sample: Sample, gsd_m: float, scale: Array) -> Sample:
    if (scale == 1).all():
        return sample
    origin = np.multiply(sample.window[:2], scale)
    left, top = origin.round().astype(int).tolist()
    width, height = np.multiply(sample.window[2:], scale).round().clip(1).astype(int).tolist()

    def move(points: Array) -> Array:
        return points * scale + origin - (left, top)

    def moved(checked: tuple[Checked, ...]) -> tuple[Checked, ...]:
        return tuple(Checked(shapely.transform(area, move), classes) for area, classes in checked)

    boxes = sample.boxes.astype(float)
    boxes[:, CENTRE] = move(boxes[:, CENTRE])
    boxes[:, SIDES] *= np.sqrt(scale.prod())
    return replace(
        sample,
        window=(left, top, width, height),
        boxes=boxes,
        checked=moved(sample.checked),
        rejected=moved(sample.rejected),
        gsd_m=gsd_m,
        outlines=None,
    )


class LabelSet(NamedTuple):
    """What some data holds. `val` is what the data itself declares to be for validation, and is otherwise empty."""

    train: list[Sample]
    val: list[Sample]
    classes: tuple[str, ...]
    round_classes: tuple[str, ...] = ()
    """Those that an analyst declared round."""
