"""Choosing ground: all of it, the map view, or the polygons selected in a layer."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCsException,
    QgsGeometry,
    QgsVectorLayer,
)
from qgis.gui import QgisInterface
from qgis.PyQt.QtWidgets import QComboBox

from aqe_plugin.errors import Refusal
from aqe_plugin.shapes import reprojected, union, visible_ground

ALL, MAP_VIEW, SELECTED = range(3)


class AreaChoice(QComboBox):
    def __init__(self, iface: QgisInterface, crs: QgsCoordinateReferenceSystem, all_label: str) -> None:
        super().__init__()
        self._iface, self._crs = iface, crs
        self.addItems([all_label, "Map view", "Selected polygons"])

    def area(self) -> QgsGeometry | None:
        """Return the chosen ground as it is now, in the review's CRS; None means all."""
        if self.currentIndex() == ALL:
            return None
        if self.currentIndex() == MAP_VIEW:
            settings = self._iface.mapCanvas().mapSettings()
            area, crs = visible_ground(settings), settings.destinationCrs()
        else:
            layer = self._iface.activeLayer()
            features = layer.selectedFeatures() if isinstance(layer, QgsVectorLayer) else []
            area = union(feature.geometry() for feature in features)
            if area.area() <= 0:
                raise Refusal("No polygons are selected. Click their layer in the Layers panel, and select some.")
            crs = layer.crs()
        try:
            return reprojected(area, crs, self._crs)
        except QgsCsException as error:
            raise Refusal("That area reaches beyond the review's CRS. Choose a smaller one.") from error
