"""Taking in hand the boxes that are selected with QGIS's own tools: on the map, in the table or by an expression."""

from __future__ import annotations

from qgis.core import QgsVectorLayer
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtWidgets import QWidget

from aqe_plugin.review.session import Session


class QgisSelection(QObject):
    """It follows only while the review is on show, and no edit with QGIS's tools is under way."""

    taken = pyqtSignal()

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self._session = session
        self._layers = session.layers.boxes()
        self._fids: set[int] = set()
        for layer in self._layers:
            layer.selectionChanged.connect(self._take)
        session.selection.changed.connect(self._let_go)

    @property
    def is_in_hand(self) -> bool:
        return bool(self._fids)

    def close(self) -> None:
        for layer in self._living_layers():
            layer.selectionChanged.disconnect(self._take)

    def _living_layers(self) -> list[QgsVectorLayer]:
        return [layer for layer in self._layers if not sip.isdeleted(layer)]

    def _take(self) -> None:
        layers = self._living_layers()
        # A decision reloads the layers, which clears their selection; its boxes stay in hand all the same.
        is_analysts = not self._session.layers.is_reloading and not any(layer.isEditable() for layer in layers)
        if not (is_analysts and self.parent().isVisible()):
            return
        fids = sorted({fid for layer in layers for fid in layer.selectedFeatureIds()})
        if fids or self._fids:
            self._fids = set()
            if not self._session.attempt(self._select, fids):
                self._session.selection.clear()

    def _select(self, fids: list[int]) -> None:
        found = self._session.selection.read(fids)
        self._fids = {detection.fid for detection in found}
        self._session.selection.select(found)
        if found:
            self.taken.emit()

    def _let_go(self) -> None:
        """Once other boxes are in hand, QGIS must not go on showing these as the ones that a key would decide."""
        if self._fids and self._fids != {detection.fid for detection in self._session.selection.detections}:
            self._fids = set()
            for layer in self._living_layers():
                layer.selectionChanged.disconnect(self._take)
                layer.removeSelection()
                layer.selectionChanged.connect(self._take)
