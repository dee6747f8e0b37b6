"""Labelled imagery, whatever format it came in."""

from dataclasses import dataclass
from typing import NamedTuple

import shapely

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.imagery.view import View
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

    def footprint(self) -> shapely.Polygon:
        """Return the window on the scene's grid."""
        left, top, width, height = self.window
        return shapely.box(left, top, left + width, top + height)

    def scene(self) -> Scene:
        return Scene(self.path, self.view) if self.view else open_scene(self.path, report=Silence())

    def pixels(self) -> Array:
        with self.scene() as scene:
            return scene.read(*self.window)


class LabelSet(NamedTuple):
    """What some data holds. `val` is what the data itself declares to be for validation, and is otherwise empty."""

    train: list[Sample]
    val: list[Sample]
    classes: tuple[str, ...]
