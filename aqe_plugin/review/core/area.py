"""A piece of ground, and which boxes belong to it."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsPoint

from aqe_plugin.review.core.geopackage import envelope
from aqe_plugin.shapes import polygons


class Area:
    """A box belongs to the area that holds its centre. Use an Area in one thread only."""

    def __init__(self, geometry: QgsGeometry) -> None:
        self.geometry = QgsGeometry(geometry)
        self._engine = QgsGeometry.createGeometryEngine(self.geometry.constGet())
        self._engine.prepareGeometry()

    def holds(self, blob: bytes) -> bool:
        west, east, south, north = envelope(blob)
        return self._engine.intersects(QgsPoint((west + east) / 2, (south + north) / 2))

    def clip(self, geometry: QgsGeometry) -> QgsGeometry:
        """Return the polygons that `geometry` shares with the area, or an empty geometry."""
        if self._engine.contains(geometry.constGet()):
            return geometry
        if not self._engine.intersects(geometry.constGet()):
            return QgsGeometry()
        return QgsGeometry.collectGeometry(polygons(geometry.intersection(self.geometry)))
