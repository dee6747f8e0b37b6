"""Boxes that are rectangular on the ground, whatever the CRS does to their corners, and the handles that edit them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum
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
from qgis.PyQt.QtGui import QTransform

from aqe_plugin.shapes import ellipsoid_ruler

# A side dragged through its opposite stops here, as a share of the size that it had.
THINNEST = 0.05


class Front(Enum):
    """Where along a box's length its object's front is."""

    UNKNOWN = "unknown"
    EITHER_END = "either end"
    AHEAD = "ahead"


@dataclass(frozen=True)
class Box:
    """`x` and `y` are the centre in the review's CRS. Sizes are in metres, or in pixels where there is no CRS.

    `length` lies along `azimuth_deg`, clockwise from true north. It may be the shorter side while it is edited, and
    where it lies along a body.
    """

    x: float
    y: float
    length: float
    width: float
    azimuth_deg: float
    front: Front = Front.UNKNOWN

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
        """Return the same rectangle with no front, its longer side as the length, and its azimuth in [0, 180)."""
        box = self.facing(self.azimuth_deg + 90 * (self.length < self.width), Front.UNKNOWN)
        return replace(box, azimuth_deg=box.azimuth_deg % 180)

    def facing(self, bearing_deg: float, front: Front) -> Box:
        """Return the same rectangle, with its length towards the side that is nearest to a bearing."""
        quarters = round((bearing_deg - self.azimuth_deg) / 90)
        box = replace(self.turned(90 * quarters), front=front)
        return replace(box, length=self.width, width=self.length) if quarters % 2 else box

    @property
    def longer_side(self) -> float:
        return max(self.length, self.width)


class Frame(NamedTuple):
    """Flat ground near `origin`: one unit along the CRS's x or y goes so far to the right and so far ahead."""

    origin: QgsPointXY
    x_right: float
    x_ahead: float
    y_right: float
    y_ahead: float

    def offset(self, point: QgsPointXY) -> tuple[float, float]:
        """Return how far `point` lies to the right of the origin, and how far ahead."""
        dx = point.x() - self.origin.x()
        dy = point.y() - self.origin.y()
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
        flat = QgsGeometry(geometry)
        flat.translate(-frame.origin.x(), -frame.origin.y())
        flat.transform(QTransform(frame.x_right, frame.x_ahead, frame.y_right, frame.y_ahead, 0, 0))
        # The corners are read, since the angle that comes with them means different things in different releases.
        rectangle = flat.orientedMinimumBoundingBox()[0]
        if rectangle.isEmpty():
            return Box.at(frame.origin)
        first, second, third = rectangle.asPolygon()[0][:3]
        centre = frame.point((first.x() + third.x()) / 2, (first.y() + third.y()) / 2)
        box = Box(centre.x(), centre.y(), first.distance(second), second.distance(third), first.azimuth(second))
        return box.lengthwise()

    def first_side_deg(self, geometry: QgsGeometry) -> float:
        """Return the bearing from a shape's first corner to its second."""
        start, end = (QgsPointXY(geometry.vertexAt(index)) for index in (0, 1))
        return math.degrees(math.atan2(*self.frame(Box.at(start)).offset(end)))

    def _metres_across(self, origin: QgsPointXY, dx: float, dy: float) -> tuple[float, float]:
        start, end = (self._to_lonlat.transform(origin.x() + half * dx, origin.y() + half * dy) for half in (-0.5, 0.5))
        length_m = self._ruler.measureLine(start, end)
        bearing_rad = self._ruler.bearing(start, end)
        return length_m * math.sin(bearing_rad), length_m * math.cos(bearing_rad)


def _lonlat(crs: QgsCoordinateReferenceSystem) -> QgsCoordinateReferenceSystem:
    """Return degrees on the CRS's own datum, which needs no grid file; or no CRS, for a local site grid."""
    if crs.toWkt().startswith("LOCAL_CS"):
        return QgsCoordinateReferenceSystem()
    own = QgsCoordinateReferenceSystem(crs.geographicCrsAuthId())
    return own if 'UNIT["degree"' in own.toWkt() else QgsCoordinateReferenceSystem("EPSG:4326")


def _turn(offset: tuple[float, float], azimuth_deg: float) -> tuple[float, float]:
    """Return (east, north) as (right, ahead) for someone facing along the azimuth."""
    sin = math.sin(math.radians(azimuth_deg))
    cos = math.cos(math.radians(azimuth_deg))
    return offset[0] * cos - offset[1] * sin, offset[0] * sin + offset[1] * cos


class Handle(Enum):
    """The value is where the handle lies, in half widths to the right and half lengths ahead."""

    BODY = (0, 0)
    FRONT = (0, 1)
    BACK = (0, -1)
    RIGHT = (1, 0)
    LEFT = (-1, 0)
    TURN = (0, 1.7)


def arrowhead(box: Box) -> list[tuple[float, float]]:
    """Return the corners of a triangle on a box's front, as so far right and so far ahead of its centre."""
    size = 0.1 * box.longer_side
    return [(-size, box.length / 2), (0, box.length / 2 + 1.4 * size), (size, box.length / 2)]


def handle_positions(ground: Ground, box: Box) -> dict[Handle, QgsPointXY]:
    frame = ground.frame(box)
    return {
        handle: frame.point(handle.value[0] * box.width / 2, handle.value[1] * box.length / 2)
        for handle in Handle
        if handle is not Handle.BODY
    }


def dragged_box(ground: Ground, box: Box, handle: Handle, start: QgsPointXY, end: QgsPointXY) -> Box:
    frame = ground.frame(box)
    start_right, start_ahead = frame.offset(start)
    end_right, end_ahead = frame.offset(end)
    right = end_right - start_right
    ahead = end_ahead - start_ahead
    if handle is Handle.BODY:
        return box.moved_to(frame.point(right, ahead))
    if handle is Handle.TURN:
        return box.turned(math.degrees(math.atan2(end_right, end_ahead) - math.atan2(start_right, start_ahead)))
    across, along = handle.value
    width = max(box.width + across * right, box.width * THINNEST)
    length = max(box.length + along * ahead, box.length * THINNEST)
    centre = frame.point(across * (width - box.width) / 2, along * (length - box.length) / 2)
    return replace(box.moved_to(centre), length=length, width=width)


def box_from_clicks(ground: Ground, first: QgsPointXY, second: QgsPointXY, opposite: QgsPointXY) -> Box:
    """Return the box with one side from `first` to `second`, and the side facing it through `opposite`."""
    east, north = ground.frame(Box.at(first)).offset(second)
    side = Box.at(first).turned(math.degrees(math.atan2(east, north)))
    frame = ground.frame(side)
    length = math.hypot(east, north)
    right, _ = frame.offset(opposite)
    return replace(side.moved_to(frame.point(right / 2, length / 2)), length=length, width=abs(right))
