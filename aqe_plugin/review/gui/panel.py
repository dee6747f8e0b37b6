"""What the three ways of going through boxes have in common."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCsException,
    QgsGeometry,
    QgsVectorLayer,
)
from qgis.gui import QgisInterface
from qgis.PyQt.QtWidgets import QComboBox, QVBoxLayout, QWidget

from aqe_plugin.errors import Refusal
from aqe_plugin.review.gui.keys import Bindings
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, Edit
from aqe_plugin.shapes import reprojected, union, visible_ground

ALL, MAP_VIEW, SELECTED = range(3)


class Panel(QWidget):
    """One tab. `legend` lists its own keys, which are in `bindings`, as (keys, what they do)."""

    legend: tuple[tuple[str, str], ...] = ()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.bindings: Bindings = {}
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 4, 0, 0)
        self.column.setSpacing(4)

    def accept(self) -> None:
        self.session.selection.accept()

    def move_on(self, decided: Detection | None) -> None:
        """Bring up what follows the box that was just decided, or the first one if none was in hand."""
        raise NotImplementedError

    def return_to(self, edits: list[Edit]) -> None:
        """Bring back into view what was just undone or redone."""
        raise NotImplementedError


class AreaChoice(QComboBox):
    """Ground to work on: all of it, the map view, or the polygons selected in a layer."""

    def __init__(self, iface: QgisInterface, crs: QgsCoordinateReferenceSystem, all_label: str) -> None:
        super().__init__()
        self._iface = iface
        self._crs = crs
        self.addItems([all_label, "Map view", "Selected polygons"])

    def area(self) -> QgsGeometry | None:
        """Return the chosen ground as it is now, in the review's CRS; None means all."""
        if self.currentIndex() == ALL:
            return None
        if self.currentIndex() == MAP_VIEW:
            settings = self._iface.mapCanvas().mapSettings()
            area = visible_ground(settings)
            crs = settings.destinationCrs()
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
