"""The dialog that exports a review's boxes, or training data cut from it."""

from __future__ import annotations

from pathlib import Path

from qgis.gui import QgsFileWidget
from qgis.PyQt.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QMessageBox, QVBoxLayout, QWidget

from aqe_plugin.dock.job_panel import JobPanel
from aqe_plugin.dock.widgets import Form, Text, button
from aqe_plugin.engine.client import Engine
from aqe_plugin.errors import Refusal
from aqe_plugin.export_formats import TRAINING_FORMATS, VECTOR_FORMATS
from aqe_plugin.layer_files import saved
from aqe_plugin.paths import unused_path
from aqe_plugin.wording import describe_export


class ExportDialog(QDialog):
    def __init__(self, engine: Engine, review: Path, parent: QWidget) -> None:
        super().__init__(parent)
        self._engine, self._review = engine, review
        self.setWindowTitle(f"Export {review.name}")
        self.resize(560, 220)
        self.format = QComboBox()
        self.format.addItems([*VECTOR_FORMATS, *TRAINING_FORMATS])
        self.output = QgsFileWidget()
        self.output.setConfirmOverwrite(False)
        self.hint = Text(small=True)
        self.panel = JobPanel()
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
        self.export_button.setDefault(True)
        buttons.rejected.connect(self.reject)
        self.finished.connect(self.panel.cancel)
        self.panel.busy_changed.connect(fields.setDisabled)
        self.panel.busy_changed.connect(self.export_button.setDisabled)
        self.format.currentTextChanged.connect(self._suit_format)
        self._suit_format(self.format.currentText())

    def _suit_format(self, name: str) -> None:
        folder, stem = self._review.parent, self._review.stem
        if name in VECTOR_FORMATS:
            self.output.setStorageMode(QgsFileWidget.StorageMode.SaveFile)
            self.output.setFilter(f"{name} (*{VECTOR_FORMATS[name]})")
            self.output.setFilePath(str(unused_path(folder, stem, VECTOR_FORMATS[name])))
            self.hint.say("Every box except the rejected ones.")
        else:
            self.output.setStorageMode(QgsFileWidget.StorageMode.GetDirectory)
            self.output.setFilePath(str(unused_path(folder, f"{stem}-{TRAINING_FORMATS[name]}")))
            self.hint.say("Pictures as the model saw them, with your decisions as labels, in a new folder.")

    def _export(self) -> None:
        with self.panel.attempt():
            if not self.output.filePath().strip():
                raise Refusal("Say where to save the export.")
            name, output = self.format.currentText(), self._review.parent / self.output.filePath().strip()
            if name in TRAINING_FORMATS:
                if output.is_dir():
                    output = unused_path(output, f"{self._review.stem}-{TRAINING_FORMATS[name]}")
                options = ["--format", TRAINING_FORMATS[name]]
            else:
                if output.suffix.lower() != VECTOR_FORMATS[name]:
                    output = output.with_name(output.name + VECTOR_FORMATS[name])
                if output.exists() and output.samefile(self._review):
                    raise Refusal("That is the review itself. Choose another name.")
                if output.exists() and not self._may_replace():
                    return
                options = ["--overwrite"] if output.exists() else []
            job = self._engine.run(["export", saved(self._review), "-o", str(output), *options])
            self.panel.follow(job, "Exporting", lambda result: self.panel.status.say(describe_export(result)))

    def _may_replace(self) -> bool:
        yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
        return QMessageBox.question(self, "Export", "That file exists. Replace it?", yes | no, no) == yes
