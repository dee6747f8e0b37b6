"""Gathering, reprojecting and measuring ground, for a search and for a review alike."""

from __future__ import annotations

from collections.abc import Iterable

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsDistanceArea,
    QgsGeometry,
    QgsMapSettings,
    QgsPoint,
    QgsProject,
)


class Area:
    """A piece of ground, prepared for many tests. Use an Area in one thread only."""

    def __init__(self, geometry: QgsGeometry) -> None:
        self.geometry = QgsGeometry(geometry)
        self._engine = QgsGeometry.createGeometryEngine(self.geometry.constGet())
        self._engine.prepareGeometry()

    def contains(self, x: float, y: float) -> bool:
        return self._engine.intersects(QgsPoint(x, y))

    def clip(self, geometry: QgsGeometry) -> QgsGeometry:
        """Return the polygons that `geometry` shares with the area, or an empty geometry."""
        if self._engine.contains(geometry.constGet()):
            return geometry
        if not self._engine.intersects(geometry.constGet()):
            return QgsGeometry()
        return QgsGeometry.collectGeometry(polygons(geometry.intersection(self.geometry)))


def visible_ground(view: QgsMapSettings) -> QgsGeometry:
    """The map's outline in its own CRS. Its extent would be too large while the map is rotated."""
    corners = view.visiblePolygon()
    corners.append(corners.first())
    return QgsGeometry.fromQPolygonF(corners)


def polygons(geometry: QgsGeometry) -> list[QgsGeometry]:
    """The parts that have an area, as shapes that only touch share lines and points too."""
    return [part for part in geometry.asGeometryCollection() if part.area() > 0]


def union(shapes: Iterable[QgsGeometry]) -> QgsGeometry:
    """People's polygons may be empty or cross themselves."""
    return QgsGeometry.unaryUnion([shape.makeValid() for shape in shapes if not shape.isEmpty()])


def reprojected(
    area: QgsGeometry, source: QgsCoordinateReferenceSystem, target: QgsCoordinateReferenceSystem
) -> QgsGeometry:
    """The area in another CRS, in which its straight edges bend. Raises QgsCsException if it has no place there."""
    if source == target or area.isEmpty():
        return area
    area = area.densifyByDistance(area.length() / 200)
    area.transform(QgsCoordinateTransform(source, target, QgsProject.instance()))
    return area


def ellipsoid_ruler(crs: QgsCoordinateReferenceSystem) -> QgsDistanceArea:
    """Measures on WGS 84, as the engine does, whatever the project's ellipsoid."""
    ruler = QgsDistanceArea()
    ruler.setSourceCrs(crs, QgsProject.instance().transformContext())
    ruler.setEllipsoid("EPSG:7030")
    return ruler
