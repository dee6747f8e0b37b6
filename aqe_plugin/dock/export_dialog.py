"""The dialog that exports a review's boxes, or training data cut from it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsCoordinateReferenceSystem, QgsProject, QgsVectorLayer, QgsWkbTypes
from qgis.gui import QgsCheckableComboBox, QgsFileWidget, QgsProjectionSelectionWidget
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QDialog, QDialogButtonBox, QSpinBox, QVBoxLayout, QWidget

from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.dock.zone_choice import ZoneChoice
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.errors import Refusal
from aqe_plugin.export_formats import (
    ONLY_IN_DEGREES,
    TRAINING_FORMATS,
    VECTOR_FORMATS,
    choice_arguments,
    chosen_output,
    suggested_output,
    with_commas,
)
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import refuse_if_loaded, saved
from aqe_plugin.review.style import style_detections
from aqe_plugin.widgets import Form, Text, button, confirm
from aqe_plugin.wording import describe_export

_LONGEST_TITLE = "Zone names from"


class ExportDialog(QDialog):
    def __init__(self, engine: EngineClient, review: Path, classes: list[str], parent: QWidget) -> None:
        super().__init__(parent)
        self._engine = engine
        self._review = review
        self.setWindowTitle(f"Export {review.name}")
        self.resize(560, 400)
        self.format = QComboBox()
        self.format.addItems([*VECTOR_FORMATS, *TRAINING_FORMATS])
        self.output = QgsFileWidget()
        self.output.setConfirmOverwrite(False)
        self.choices = BoxChoices(classes)
        self.hint = Text(small=True)
        self.panel = TaskPanel()
        self.export_button = button("Export", self._export)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.addButton(self.export_button, QDialogButtonBox.ButtonRole.AcceptRole)

        fields = QWidget()
        form = Form(fields)
        form.add(self.format, "Format")
        form.add(self.output, "Save to")
        form.setColumnMinimumWidth(0, self.fontMetrics().horizontalAdvance(_LONGEST_TITLE))
        layout = QVBoxLayout(self)
        for widget in (fields, self.choices, self.hint, self.panel):
            layout.addWidget(widget)
        layout.addStretch()
        layout.addWidget(buttons)
        self._close_button = buttons.button(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        self.finished.connect(self.panel.cancel)
        self.panel.busy_changed.connect(fields.setDisabled)
        self.panel.busy_changed.connect(self.choices.setDisabled)
        self.panel.busy_changed.connect(self.export_button.setDisabled)
        self.format.currentTextChanged.connect(self._suit_format)
        self._suit_format(self.format.currentText())

    def _suit_format(self, name: str) -> None:
        self.choices.setVisible(name in VECTOR_FORMATS)
        self.choices.allow_crs(name not in ONLY_IN_DEGREES)
        if name in VECTOR_FORMATS:
            self.output.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
            self.output.setFilter(f"{name} (*{VECTOR_FORMATS[name]})")
            self.hint.say("Rejected boxes are always left out.")
        else:
            self.output.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
            self.hint.say("Pictures as the model saw them, with your decisions as labels, in a new folder.")
        self.output.setFilePath(str(suggested_output(self._review, name, self._review.parent)))
        self.export_button.setDefault(True)

    def _export(self) -> None:
        with self.panel.attempt():
            name = self.format.currentText()
            output = chosen_output(self._review, name, self.output.filePath())
            arguments = ["export", saved(self._review), "-o", str(output)]
            credentials = {}
            if name in TRAINING_FORMATS:
                rasters = review_rasters([self._review], QgsProject.instance())
                arguments += ["--format", TRAINING_FORMATS[name], *rasters.arguments]
                credentials = rasters.credentials
            else:
                arguments += self.choices.arguments()
            if name in VECTOR_FORMATS and output.exists():
                refuse_if_loaded(output, QgsProject.instance())
                if not confirm(self, "That file exists. Replace it?"):
                    return
                arguments.append("--overwrite")
            self.panel.follow(self._engine.run(arguments, credentials), "Exporting", self._conclude)

    def _conclude(self, result: dict[str, Any]) -> None:
        self.panel.status.say(describe_export(result))
        self._close_button.setDefault(True)
        if self.format.currentText() in VECTOR_FORMATS and self.choices.add_to_map.isChecked():
            _add_to_map(Path(result["output"]))


class BoxChoices(QWidget):
    """Which boxes are written, and how."""

    def __init__(self, classes: list[str]) -> None:
        super().__init__()
        self.classes = QgsCheckableComboBox()
        self.classes.addItems(classes)
        self.classes.setDefaultText("All classes")
        self.confidence = QSpinBox(maximum=99, singleStep=5, prefix="at least ", suffix=" %", specialValueText="Any")
        self.confidence.setToolTip(
            "A box that you have accepted, corrected or added is written whatever its confidence."
        )
        self.crs = QgsProjectionSelectionWidget()
        self.crs.setOptionVisible(QgsProjectionSelectionWidget.CrsOption.CrsNotSet, True)
        self.crs.setNotSetText("The review's")
        self.crs.setCrs(QgsCoordinateReferenceSystem())
        self.reviewed = QCheckBox("Only boxes that you have reviewed")
        self.centres = QCheckBox("Write each box as a point")
        self.add_to_map = QCheckBox("Add the file to the map")
        self._form = Form(self)
        self._form.add(self.classes, "Classes")
        self._form.add(self.confidence, "Confidence")
        self.zones = ZoneChoice(self._form, _LONGEST_TITLE, "No zones")
        self._form.add(self.crs, "CRS")
        for box in (self.reviewed, self.centres, self.add_to_map):
            self._form.add(box)
        self.reviewed.toggled.connect(self.confidence.setDisabled)

    def allow_crs(self, allowed: bool) -> None:
        self._form.show_row(self.crs, allowed)

    def arguments(self) -> list[str]:
        return self.zones.arguments() + choice_arguments(
            reviewed=self.reviewed.isChecked(),
            classes=with_commas(self.classes.checkedItems()),
            min_confidence=self.confidence.value() / 100,
            crs=QgsCoordinateReferenceSystem() if self.crs.isHidden() else self.crs.crs(),
            centres=self.centres.isChecked(),
        )


def _add_to_map(path: Path) -> None:
    layer = QgsVectorLayer(str(path), path.stem)
    if not layer.isValid():
        raise Refusal(f"QGIS cannot show {path.name}. It may hold no boxes.")
    has_all_fields = path.suffix.lower() in (".gpkg", ".geojson", ".fgb")
    if has_all_fields and layer.geometryType() == QgsWkbTypes.GeometryType.PolygonGeometry:
        style_detections(layer)
    QgsProject.instance().addMapLayer(layer)
