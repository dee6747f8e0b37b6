"""Boxes that are rectangular on the ground, whatever the CRS does to their corners."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsGeometry,
    QgsPointXY,
    QgsProject,
    QgsRectangle,
    QgsUnitTypes,
)

from aqe_plugin.shapes import ellipsoid_ruler


@dataclass(frozen=True)
class Box:
    """`x` and `y` are the centre in the review's CRS. Sizes are in metres, or in pixels where there is no CRS.

    `length` lies along `azimuth_deg`, clockwise from true north. While it is edited it may be the shorter side.
    """

    x: float
    y: float
    length: float
    width: float
    azimuth_deg: float

    @classmethod
    def at(cls, point: QgsPointXY) -> Box:
        """Return a box of no size that faces north."""
        return cls(point.x(), point.y(), 0.0, 0.0, 0.0)

    @property
    def centre(self) -> QgsPointXY:
        return QgsPointXY(self.x, self.y)

    def moved_to(self, centre: QgsPointXY) -> Box:
        return replace(self, x=centre.x(), y=centre.y())

    def turned(self, clockwise_deg: float) -> Box:
        return replace(self, azimuth_deg=self.azimuth_deg + clockwise_deg)

    def lengthwise(self) -> Box:
        """Return the same box with its longer side as the length and its azimuth in [0, 180)."""
        box = self if self.length >= self.width else replace(self.turned(90), length=self.width, width=self.length)
        return replace(box, azimuth_deg=box.azimuth_deg % 180)


class Frame(NamedTuple):
    """Flat ground near `origin`: one unit along the CRS's x or y goes so far to the right and so far ahead."""

    origin: QgsPointXY
    x_right: float
    x_ahead: float
    y_right: float
    y_ahead: float

    def offset(self, point: QgsPointXY) -> tuple[float, float]:
        """Return how far `point` lies to the right of the origin, and how far ahead."""
        dx, dy = point.x() - self.origin.x(), point.y() - self.origin.y()
        return dx * self.x_right + dy * self.y_right, dx * self.x_ahead + dy * self.y_ahead

    def point(self, right: float, ahead: float) -> QgsPointXY:
        determinant = self.x_right * self.y_ahead - self.y_right * self.x_ahead
        dx = (right * self.y_ahead - ahead * self.y_right) / determinant
        dy = (ahead * self.x_right - right * self.x_ahead) / determinant
        return QgsPointXY(self.origin.x() + dx, self.origin.y() + dy)

    def square(self, side: float) -> QgsRectangle:
        """Return the bounds, in the CRS, of a square round the origin."""
        corners = [self.point(x * side / 2, y * side / 2) for x in (-1, 1) for y in (-1, 1)]
        return QgsGeometry.fromMultiPointXY(corners).boundingBox()


class Ground:
    """Goes between a CRS and the flat ground round a point."""

    def __init__(self, crs: QgsCoordinateReferenceSystem) -> None:
        self.crs = crs
        self._to_lonlat = QgsCoordinateTransform(crs, _lonlat(crs), QgsProject.instance())
        self._ruler = ellipsoid_ruler(QgsCoordinateReferenceSystem("EPSG:4326"))
        unit_m = QgsUnitTypes.fromUnitToUnitFactor(crs.mapUnits(), QgsUnitTypes.DistanceUnit.DistanceMeters)
        self._unit_m = unit_m if crs.isValid() else 1.0

    def frame(self, box: Box) -> Frame:
        """Return the box's own axes on the ground: x to its right and y along it."""
        axes = [(self._unit_m, 0.0), (0.0, self._unit_m)]
        if self._to_lonlat.isValid():
            step = 1 / self._unit_m
            spans = [self._metres_across(box.centre, step, 0), self._metres_across(box.centre, 0, step)]
            axes = [(east_m / step, north_m / step) for east_m, north_m in spans]
        x_axis, y_axis = (_turn(axis, box.azimuth_deg) for axis in axes)
        return Frame(box.centre, *x_axis, *y_axis)

    def polygon(self, box: Box) -> QgsGeometry:
        frame = self.frame(box)
        signs = [(1, 1), (-1, 1), (-1, -1), (1, -1), (1, 1)]
        return QgsGeometry.fromPolygonXY([[frame.point(x * box.width / 2, y * box.length / 2) for x, y in signs]])

    def box(self, geometry: QgsGeometry) -> Box:
        """Return the smallest box round any shape."""
        frame = self.frame(Box.at(geometry.boundingBox().center()))
        outline = geometry.convexHull()  # named, as QGIS frees a geometry whose vertices are still being read
        hull = [frame.offset(QgsPointXY(vertex)) for vertex in outline.vertices()]
        # One side of the smallest box lies along an edge of the hull.
        azimuths = [math.degrees(math.atan2(b[0] - a[0], b[1] - a[1])) for a, b in zip(hull, hull[1:])]
        fit = min((_fit(hull, azimuth) for azimuth in azimuths or [0.0]), key=lambda box: box.length * box.width)
        return fit.moved_to(frame.point(fit.x, fit.y)).lengthwise()

    def _metres_across(self, origin: QgsPointXY, dx: float, dy: float) -> tuple[float, float]:
        start, end = (self._to_lonlat.transform(origin.x() + half * dx, origin.y() + half * dy) for half in (-0.5, 0.5))
        length_m, bearing_rad = self._ruler.measureLine(start, end), self._ruler.bearing(start, end)
        return length_m * math.sin(bearing_rad), length_m * math.cos(bearing_rad)


def _lonlat(crs: QgsCoordinateReferenceSystem) -> QgsCoordinateReferenceSystem:
    """Return degrees on the CRS's own datum, which needs no grid file; or no CRS, for a local site grid."""
    if crs.toWkt().startswith("LOCAL_CS"):
        return QgsCoordinateReferenceSystem()
    own = QgsCoordinateReferenceSystem(crs.geographicCrsAuthId())
    return own if 'UNIT["degree"' in own.toWkt() else QgsCoordinateReferenceSystem("EPSG:4326")


def _turn(offset: tuple[float, float], azimuth_deg: float) -> tuple[float, float]:
    """Return (east, north) as (right, ahead) for someone facing along the azimuth."""
    sin, cos = math.sin(math.radians(azimuth_deg)), math.cos(math.radians(azimuth_deg))
    return offset[0] * cos - offset[1] * sin, offset[0] * sin + offset[1] * cos


def _fit(points: list[tuple[float, float]], azimuth_deg: float) -> Box:
    """Return the box at this azimuth round points on the flat ground."""
    rights, aheads = zip(*(_turn(point, azimuth_deg) for point in points))
    x, y = _turn(((min(rights) + max(rights)) / 2, (min(aheads) + max(aheads)) / 2), -azimuth_deg)
    return Box(x, y, max(aheads) - min(aheads), max(rights) - min(rights), azimuth_deg)
