"""The dialog that exports a review's boxes, or training data cut from it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProject
from qgis.gui import QgsFileWidget
from qgis.PyQt.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QVBoxLayout, QWidget

from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.export_formats import TRAINING_FORMATS, VECTOR_FORMATS, chosen_output, suggested_output
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import refuse_if_loaded, saved
from aqe_plugin.widgets import Form, Text, button, confirm
from aqe_plugin.wording import describe_export


class ExportDialog(QDialog):
    def __init__(self, engine: EngineClient, review: Path, parent: QWidget) -> None:
        super().__init__(parent)
        self._engine = engine
        self._review = review
        self.setWindowTitle(f"Export {review.name}")
        self.resize(560, 220)
        self.format = QComboBox()
        self.format.addItems([*VECTOR_FORMATS, *TRAINING_FORMATS])
        self.output = QgsFileWidget()
        self.output.setConfirmOverwrite(False)
        self.hint = Text(small=True)
        self.panel = TaskPanel()
        self.export_button = button("Export", self._export)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.addButton(self.export_button, QDialogButtonBox.ButtonRole.AcceptRole)

        fields = QWidget()
        form = Form(fields)
        form.add(self.format, "Format")
        form.add(self.output, "Save to")
        layout = QVBoxLayout(self)
        for widget in (fields, self.hint, self.panel):
            layout.addWidget(widget)
        layout.addStretch()
        layout.addWidget(buttons)
        self._close_button = buttons.button(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        self.finished.connect(self.panel.cancel)
        self.panel.busy_changed.connect(fields.setDisabled)
        self.panel.busy_changed.connect(self.export_button.setDisabled)
        self.format.currentTextChanged.connect(self._suit_format)
        self._suit_format(self.format.currentText())

    def _suit_format(self, name: str) -> None:
        if name in VECTOR_FORMATS:
            self.output.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
            self.output.setFilter(f"{name} (*{VECTOR_FORMATS[name]})")
            self.hint.say("Every box except the rejected ones.")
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
            elif output.exists():
                refuse_if_loaded(output, QgsProject.instance())
                if not confirm(self, "That file exists. Replace it?"):
                    return
                arguments.append("--overwrite")
            self.panel.follow(self._engine.run(arguments, credentials), "Exporting", self._conclude)

    def _conclude(self, result: dict[str, Any]) -> None:
        self.panel.status.say(describe_export(result))
        self._close_button.setDefault(True)
