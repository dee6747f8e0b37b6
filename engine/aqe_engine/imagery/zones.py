"""Cutting a scene into zones in each of which a pixel has nearly one size on the ground.

In degrees and in Web Mercator that size changes with latitude, so one grid cannot serve a whole country.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene

_MAX_SPREAD = 1.02  # the largest side of a pixel in a zone, over the smallest
_SMALLEST_PX = 4096  # towards a pole the size changes without end
_PROBES = np.stack(np.meshgrid([0, 0.5, 1], [0, 0.5, 1]), -1)  # as shares of a zone's sides


class Zone(NamedTuple):
    """A part of an area, and the ground width and height of the file's pixels there; None if as at the centre."""

    area: shapely.Geometry
    sides_m: tuple[float, float] | None


def zones(scene: Scene, area: shapely.Geometry) -> list[Zone]:
    """Return the zones of `area`, which is in the scene's pixels. Most scenes are one zone."""
    if not scene.crs or not area.area or _spreads(_measure(scene, np.array(scene.outline.bounds))).max() <= _MAX_SPREAD:
        return [Zone(area, None)]
    data = scene.data_bounds()
    return list(_halved(scene, area, np.array([scene.outline.bounds]) if data is None else data))


def _halved(scene: Scene, area: shapely.Geometry, data: Array) -> Iterator[Zone]:
    """Halve an area until its pixels are alike wherever it has data."""
    left, top, right, bottom = area.bounds
    data = data.clip((left, top) * 2, (right, bottom) * 2)
    data = data[(data[:, :2] < data[:, 2:]).all(1)]
    if not len(data):
        yield Zone(area, None)
        return
    bounds = np.concatenate([data[:, :2].min(0), data[:, 2:].max(0)])
    sides_m = _measure(scene, bounds)
    spreads = _spreads(sides_m) * (bounds[2:] - bounds[:2] > _SMALLEST_PX)
    if spreads.max() <= _MAX_SPREAD:
        width_m, height_m = sides_m[1, 1].tolist()
        yield Zone(area, (width_m, height_m) if width_m * height_m > 0 else None)
        return
    x, y = (bounds[:2] + bounds[2:]) // 2
    first = shapely.box(left, top, x, bottom) if spreads.argmax() == 0 else shapely.box(left, top, right, y)
    for half in (area & first, area - first):
        if polygons := [part for part in shapely.get_parts(half) if part.area]:
            yield from _halved(scene, shapely.union_all(polygons), data)


def _measure(scene: Scene, bounds: Array) -> Array:
    """Return (3, 3, 2): the sides of the file's pixels at the corners, edges and middle of some bounds."""
    points = bounds[:2] + _PROBES * (bounds[2:] - bounds[:2])
    return scene.pixel_sides_m(points.reshape(-1, 2)).reshape(points.shape)


def _spreads(sides_m: Array) -> Array:
    """Return how much the sides vary across, and down. Ground that the CRS has no place for does not count."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [np.fmax.reduce(sides_m, axis) / np.fmin.reduce(sides_m, axis) for axis in (1, 0)]
    return np.nan_to_num(ratios, nan=1).max((1, 2))
