"""The ground that the analyst points at, for a search and for a review alike."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsMapSettings


def visible_ground(view: QgsMapSettings) -> QgsGeometry:
    """The map's outline in its own CRS. Its extent would be too large while the map is rotated."""
    corners = view.visiblePolygon()
    corners.append(corners.first())
    return QgsGeometry.fromQPolygonF(corners)


def polygons(geometry: QgsGeometry) -> list[QgsGeometry]:
    """The parts that have an area, as shapes that only touch share lines and points too."""
    return [part for part in geometry.asGeometryCollection() if part.area() > 0]
