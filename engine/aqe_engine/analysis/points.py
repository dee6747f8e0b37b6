"""Finding which of very many points lie in which polygons."""

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array


class Points:
    """Sorted by x. For half a million, making shapely's points and their tree takes longer than all the searches."""

    def __init__(self, x: Array, y: Array) -> None:
        self._order = np.argsort(x)
        # The least possible nudge, so that a point on the border of two polygons is in just one.
        self._x = np.nextafter(x[self._order], np.inf)
        self._y = np.nextafter(y[self._order], np.inf)

    def within(self, polygon: shapely.Geometry) -> Array:
        """Return the indices of the points in a polygon."""
        west, south, east, north = polygon.bounds
        first = np.searchsorted(self._x, west)
        last = np.searchsorted(self._x, east, "right")
        strip = self._y[first:last]
        near = first + np.flatnonzero((south <= strip) & (strip <= north))
        shapely.prepare(polygon)
        return self._order[near[shapely.intersects_xy(polygon, self._x[near], self._y[near])]]

    def pairs(self, polygons: Array) -> tuple[Array, Array]:
        """Return the index of a polygon and of a point in it, for every such pair, in the polygons' order."""
        members = [self.within(polygon) for polygon in polygons]
        return np.repeat(np.arange(len(members)), [len(each) for each in members]), np.concatenate(members)
