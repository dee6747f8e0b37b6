"""The fields that say what to search, for what, and where the result goes."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from qgis.core import QgsFeatureRequest, QgsMapLayerProxyModel
from qgis.gui import QgsCheckableComboBox, QgsFileWidget, QgsMapCanvas, QgsMapLayerComboBox
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QLineEdit, QWidget

from aqe_plugin.dock.imagery_choice import LAYER, ImageryChoice
from aqe_plugin.dock.selectors import DeviceChoice, ModelBox
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.detection import DEFAULT_MIN_SCORE
from aqe_plugin.inputs.download import DEFAULT_GSD_M, LIMIT_MEGAPIXELS, describe, plan_download
from aqe_plugin.inputs.imagery import SearchArea
from aqe_plugin.inputs.rasters import is_online
from aqe_plugin.paths import results_folder, unused_path
from aqe_plugin.review.rasters import REVIEW_PROPERTY
from aqe_plugin.shapes import visible_ground
from aqe_plugin.widgets import Form, Text, narrow, refill

WHOLE_LAYER, MAP_VIEW, POLYGONS, SELECTED_POLYGONS = range(4)


class DetectForm(QWidget):
    def __init__(self, canvas: QgsMapCanvas, engine: EngineClient) -> None:
        super().__init__()
        self._canvas = canvas
        self._engine = engine
        self._open_review: Path | None = None
        self.imagery = ImageryChoice()
        self.raster = self.imagery.raster
        self.date = QLineEdit(placeholderText="the file's own, or YYYY-MM-DD")
        self.date.setToolTip("When the imagery was taken. Leave it empty if the file says, or if it does not matter.")
        self.area = QComboBox()
        self.area.addItems(["Whole layer", "Map view", "Polygons of a layer", "Selected polygons"])
        self.polygons = QgsMapLayerComboBox()
        self.polygons.setFilters(QgsMapLayerProxyModel.Filter.PolygonLayer)
        self.gsd = QDoubleSpinBox(minimum=0.05, maximum=30, singleStep=0.05, value=DEFAULT_GSD_M, suffix=" m")
        self.download_size = Text(small=True)
        self.model = ModelBox(engine)
        self.model.activated.connect(lambda: engine.use_model(self.model.currentData()))
        self.terms = Text(small=True)
        self.classes = QgsCheckableComboBox()
        self.classes.setDefaultText("All classes")
        self.min_score = QDoubleSpinBox(minimum=0.05, maximum=0.95, singleStep=0.05, value=DEFAULT_MIN_SCORE)
        self.min_score.setToolTip("Lower finds more objects, and more false ones.")
        self.device = DeviceChoice()
        self.output = QgsFileWidget()
        self.output.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
        self.output.setFilter("GeoPackage (*.gpkg)")
        self.output.setConfirmOverwrite(False)
        self.add_to_review = QCheckBox("Add to the open review")
        self.add_to_review.setToolTip("Boxes that you have reviewed stay as they are.")
        narrow(self.area, self.polygons, self.classes)

        self._layout = Form(self)
        self._layout.add(self.imagery, "Imagery")
        self._layout.add(self.date, "Date")
        self._layout.add(self.area, "Area")
        self._layout.add(self.polygons, "Polygons")
        self._layout.add(self.gsd, "Resolution")
        self._layout.add(self.download_size)
        self._layout.add(self.model, "Model")
        self._layout.add(self.terms)
        self._layout.add(self.classes, "Classes")
        self._layout.add(self.min_score, "Min. score")
        self._layout.add(self.device, "Device")
        self._layout.add(self.output, "Save to")
        self._layout.add(self.add_to_review)

        engine.changed.connect(self._show_model)
        self.imagery.changed.connect(self._suit_raster)
        self.imagery.changed.connect(self.date.clear)
        for signal in (
            self.area.currentIndexChanged,
            self.polygons.layerChanged,
            self.gsd.valueChanged,
            self.add_to_review.toggled,
            canvas.extentsChanged,
            canvas.selectionChanged,
        ):
            signal.connect(self.refresh)
        self._suit_raster()

    def reset(self) -> None:
        """Forget all that was chosen for one project. The model and the device stay."""
        self.imagery.reset()
        self.date.clear()
        self.area.setCurrentIndex(WHOLE_LAYER)
        self.gsd.setValue(DEFAULT_GSD_M)
        self.classes.deselectAllOptions()
        self.min_score.setValue(DEFAULT_MIN_SCORE)
        self.output.setFilePath("")

    def area_to_search(self) -> SearchArea | None:
        choice = self.area.currentIndex()
        if choice == WHOLE_LAYER:
            return None
        if choice == MAP_VIEW:
            view = self._canvas.mapSettings()
            return self.imagery.chosen().area([visible_ground(view)], view.destinationCrs())
        source = self.polygons.currentLayer()
        if source is None:
            raise Refusal("The project has no polygon layer. Add one, or choose another area.")
        read = source.getSelectedFeatures if choice == SELECTED_POLYGONS else source.getFeatures
        features = read(QgsFeatureRequest().setNoAttributes())
        return self.imagery.chosen().area([feature.geometry() for feature in features], source.crs())

    def gsd_m(self) -> float | None:
        return self.gsd.value() if self.is_online() else None

    def is_online(self) -> bool:
        layer = self.imagery.only_layer()
        return layer is not None and is_online(layer)

    def review_path(self) -> Path:
        """The review that the result goes into. If it exists, the result is added to it."""
        if self._open_review and self.add_to_review.isChecked():
            return self._open_review
        if not self.output.filePath().strip():
            return unused_path(results_folder().resolve(), f"{self.imagery.chosen().title}-boxes", ".gpkg")
        path = (results_folder() / Path(self.output.filePath().strip()).expanduser()).resolve()
        return path if path.suffix.lower() == ".gpkg" else path.with_name(f"{path.name}.gpkg")

    def set_open_review(self, path: Path | None) -> None:
        if path != self._open_review:
            self._open_review = path
            self._suit_raster()

    def refresh(self) -> None:
        online = self.is_online()
        self.area.setItemText(WHOLE_LAYER, "Whole layer" if self.imagery.kind.currentIndex() == LAYER else "All of it")
        self._layout.show_row(self.polygons, self.area.currentIndex() in (POLYGONS, SELECTED_POLYGONS))
        self._layout.show_row(self.gsd, online)
        self.download_size.say(self._describe_download() if online and self.isVisible() else "")
        self.add_to_review.setVisible(self._open_review is not None)
        self.output.setEnabled(not self.add_to_review.isChecked())
        self.output.lineEdit().setPlaceholderText("")
        with suppress(Refusal):  # no imagery is chosen yet
            self.output.lineEdit().setPlaceholderText(self.review_path().name)
        self.output.setDefaultRoot(str(results_folder()))

    def showEvent(self, event: object) -> None:
        self.refresh()

    def _suit_raster(self) -> None:
        if self.is_online() and self.area.currentIndex() == WHOLE_LAYER:
            self.area.setCurrentIndex(MAP_VIEW)
        reviews = set()
        with suppress(Refusal):  # no imagery is chosen yet
            reviews = {Path(layer.customProperty(REVIEW_PROPERTY, "")) for layer in self.imagery.chosen().layers}
        self.add_to_review.setChecked(reviews == {self._open_review})
        self.refresh()

    def _describe_download(self) -> str:
        try:
            area = self.area_to_search()
            grid = plan_download(self.imagery.only_layer(), area.geometry if area else None, self.gsd.value())
        except Refusal as refusal:
            return str(refusal)
        return f"Downloads {describe(grid)} (limit {LIMIT_MEGAPIXELS}). Check that the service's terms allow it."

    def _show_model(self) -> None:
        if self._engine.models:
            card = self._engine.model["card"]
            self.terms.say(card["terms"])
            refill(self.classes, sorted(entry["name"] for entry in card["classes"]))
