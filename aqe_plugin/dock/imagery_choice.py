"""The choice of what to search: a layer, several layers or a folder."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsMapLayerProxyModel, QgsProject, QgsRasterLayer
from qgis.gui import QgsCheckableComboBox, QgsFileWidget, QgsMapLayerComboBox
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QComboBox, QHBoxLayout, QWidget

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.imagery import Imagery
from aqe_plugin.inputs.rasters import is_online, layer_title
from aqe_plugin.paths import results_folder
from aqe_plugin.widgets import narrow

LAYER, LAYERS, FOLDER = range(3)


class ImageryChoice(QWidget):
    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.kind = QComboBox()
        self.kind.addItems(["Layer", "Layers", "Folder"])
        self.kind.setToolTip("Tiles that touch, in several layers or in a folder, are searched as one scene.")
        self.raster = QgsMapLayerComboBox()
        self.raster.setFilters(QgsMapLayerProxyModel.Filter.RasterLayer)
        self.layers = QgsCheckableComboBox()
        self.layers.setDefaultText("Tick some")
        self.folder = QgsFileWidget()
        self.folder.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
        narrow(self.raster, self.layers)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.kind)
        for field in (self.raster, self.layers, self.folder):
            layout.addWidget(field, 1)

        self.kind.currentIndexChanged.connect(self._suit_kind)
        self.raster.layerChanged.connect(self._follow_raster)
        self.layers.checkedItemsChanged.connect(self.changed)
        self.folder.fileChanged.connect(self.changed)
        QgsProject.instance().layersAdded.connect(self._list_layers)
        QgsProject.instance().layersRemoved.connect(self._list_layers)
        self._suit_kind()

    def chosen(self) -> Imagery:
        if self.kind.currentIndex() == FOLDER:
            if not (text := self.folder.filePath().strip()):
                raise Refusal("Choose a folder of rasters first.")
            return Imagery(folder=results_folder() / Path(text).expanduser())
        if self.kind.currentIndex() == LAYERS:
            if not (layers := list(filter(None, map(QgsProject.instance().mapLayer, self.layers.checkedItemsData())))):
                raise Refusal("Tick the layers to search first.")
            return Imagery(layers)
        if (layer := self.only_layer()) is None:
            raise Refusal("Add a raster layer to the project first, or try the sample.")
        return Imagery([layer])

    def only_layer(self) -> QgsRasterLayer | None:
        return self.raster.currentLayer() if self.kind.currentIndex() == LAYER else None

    def reset(self) -> None:
        self.kind.setCurrentIndex(LAYER)
        self.folder.setFilePath("")

    def _suit_kind(self) -> None:
        for kind, field in enumerate((self.raster, self.layers, self.folder)):
            field.setVisible(kind == self.kind.currentIndex())
        self._list_layers()
        self.changed.emit()

    def _follow_raster(self) -> None:
        if self.kind.currentIndex() == LAYER:
            self.changed.emit()

    def _list_layers(self) -> None:
        if self.kind.currentIndex() != LAYERS:
            return
        ticked = set(self.layers.checkedItemsData())
        layers = QgsProject.instance().mapLayers().values()
        rasters = [layer for layer in layers if isinstance(layer, QgsRasterLayer) and not is_online(layer)]
        self.layers.blockSignals(True)
        self.layers.clear()
        for layer in sorted(rasters, key=layer_title):
            state = Qt.CheckState.Checked if layer.id() in ticked else Qt.CheckState.Unchecked
            self.layers.addItemWithCheckState(layer_title(layer), state, layer.id())
        self.layers.blockSignals(False)
