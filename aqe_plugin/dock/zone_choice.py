"""The choice of a layer of zones, and of the field that names them."""

from __future__ import annotations

from qgis.core import QgsMapLayerProxyModel, QgsProject, QgsVectorLayer
from qgis.gui import QgsFieldComboBox, QgsMapLayerComboBox
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract import changes, counts, schema
from aqe_plugin.inputs.zones import zone_arguments
from aqe_plugin.widgets import Form, narrow

_OWN_TABLES = (
    schema.DETECTIONS,
    schema.CANDIDATES,
    schema.CHECKED_AREAS,
    schema.UNSEARCHED,
    counts.LAYER,
    changes.CHANGES,
)


class ZoneChoice(QObject):
    """Two rows of a form. `changed` also follows edits to the chosen layer."""

    changed = pyqtSignal()

    def __init__(self, form: Form, title: str, no_zones: str) -> None:
        super().__init__(form)
        self._form = form
        self._watched: QgsVectorLayer | None = None
        self.layer = QgsMapLayerComboBox()
        self.layer.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.layer.setAllowEmptyLayer(True, no_zones)
        self.layer.setCurrentIndex(0)
        self.field = QgsFieldComboBox()
        self.field.setAllowEmptyFieldName(True)
        narrow(self.layer, self.field)
        form.add(self.layer, title)
        form.add(self.field, "Named by")
        self.layer.layerChanged.connect(self._take_layer)
        self.field.fieldChanged.connect(self.changed)
        QgsProject.instance().layersAdded.connect(self._hide_own_layers)
        self._hide_own_layers()
        self._take_layer(None)

    def arguments(self) -> list[str]:
        return zone_arguments(self.layer.currentLayer(), self.field.currentField())

    def choose(self, layer: QgsVectorLayer | None, field: str) -> None:
        self.layer.setLayer(layer)
        self.layer.setCurrentIndex(max(self.layer.currentIndex(), 0))  # no layer has a line of its own
        self.field.setField(field)

    def _take_layer(self, layer: QgsVectorLayer | None) -> None:
        if layer is not None and layer is self._watched:
            return
        self._watched = layer
        self.field.setLayer(layer)
        self._form.show_row(self.field, layer is not None)
        if layer is not None:
            index = layer.fields().lookupField("name")
            self.field.setField(layer.fields().at(index).name() if index >= 0 else "")
            for signal in (layer.layerModified, layer.dataChanged, layer.subsetStringChanged, layer.crsChanged):
                signal.connect(self._follow_edit)
        self.changed.emit()

    def _follow_edit(self) -> None:
        if self.sender() is self.layer.currentLayer():
            self.changed.emit()

    def _hide_own_layers(self) -> None:
        layers = QgsProject.instance().mapLayers().values()
        own = [layer for layer in layers if layer.source().partition("|layername=")[2] in _OWN_TABLES]
        self.layer.setExceptedLayerList(own)
