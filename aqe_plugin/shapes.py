"""Gathering, reprojecting and measuring ground, for a search and for a review alike."""

from __future__ import annotations

from collections.abc import Iterable

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsDistanceArea,
    QgsGeometry,
    QgsMapSettings,
    QgsProject,
)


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
