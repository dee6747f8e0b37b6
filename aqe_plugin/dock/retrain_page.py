"""The Retrain page: from reviews to a new model, and the evidence for switching to it."""

from __future__ import annotations

import datetime
from pathlib import Path
from typing import Any

from qgis.core import QgsProject
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import (
    QDoubleSpinBox,
    QFileDialog,
    QHeaderView,
    QLineEdit,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from aqe_plugin.change.differences import add_differences
from aqe_plugin.dock.loss_plot import LossPlot
from aqe_plugin.dock.selectors import ModelBox, training_device_arguments
from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.dock.training_data import TrainingDataList
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import saved
from aqe_plugin.paths import results_folder, unused_path
from aqe_plugin.review.core.training_labels import is_untouched, unchecked_new_classes
from aqe_plugin.widgets import AMBER, Form, Text, banner, button, row

_DEFAULT_MINUTES = 10
_VERDICTS = {
    "better": "The new model is better.",
    "not better": "The new model is not better.",
    "too few labels": "There are too few labels to tell which is better.",
}
_ADVICE = (
    "These reviews cannot teach the new class “{}” yet. The model must also see what it is not, "
    "on ground where you have made sure that every one has a box."
)


class RetrainPage(QWidget):
    torch_wanted = pyqtSignal()
    sweep_wanted = pyqtSignal(str, Path)  # a class, and a review that has boxes of it

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self.new_model = ""
        self.data = TrainingDataList()
        self.add_review_button = button("Add reviews…", self._choose_reviews)
        self.add_folder_button = button("Add a folder…", self._choose_folder)
        self.add_folder_button.setToolTip("Images with labels: DOTA, YOLO, COCO, CVAT, ArcGIS chips and others")
        self._unchecked: dict[str, Path] = {}
        self.advice = banner(AMBER)
        self.sweep_button = button("Check some ground for it", self._ask_for_sweep, "/mActionArrowRight.svg")
        self.parent_model = ModelBox(engine)
        self.name = QLineEdit(placeholderText=f"retrained-{datetime.date.today()}")
        self.minutes = QDoubleSpinBox(minimum=0.1, maximum=1440, decimals=1, value=_DEFAULT_MINUTES, suffix=" min")
        self.start_button = button("Retrain", self._start, "/mActionStart.svg")
        self.torch_button = button("A new class needs PyTorch: add it…", self.torch_wanted.emit)
        self.panel = TaskPanel()
        self.plot = LossPlot()
        self.verdict = Text(bold=True)
        self.summary = Text()
        self.table = QTreeWidget(rootIsDecorated=False, visible=False, minimumHeight=90)
        self.table.setSizeAdjustPolicy(QTreeWidget.SizeAdjustPolicy.AdjustToContents)
        self.table.setHeaderLabels(["Class", "Held out", "Old AP50", "New AP50"])
        self.table.header().setStretchLastSection(False)
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.table.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.switch_button = button("Use the new model", self._switch)
        self.switch_button.hide()
        self.differences_button = button("Show what changed on the map", self._show_differences)
        self.differences_button.hide()
        self._differences = Path()
        self._learnt_from: list[Path] = []

        self._fields = QWidget()
        fields = Form(self._fields)
        fields.add(Text("Learn from these reviews and labelled folders:"))
        fields.add(self.data)
        fields.add(row(self.add_review_button, self.add_folder_button))
        fields.add(self.advice)
        fields.add(self.sweep_button)
        fields.add(self.parent_model, "Start from")
        fields.add(self.name, "New name")
        fields.add(self.minutes, "Time")
        fields.add(self.start_button)
        fields.add(self.torch_button)
        layout = QVBoxLayout(self)
        result = self.verdict, self.summary, self.differences_button, self.switch_button, self.table
        for widget in (self._fields, self.panel, self.plot, *result):
            layout.addWidget(widget)
        layout.addStretch(1)
        self.panel.busy_changed.connect(self._fields.setDisabled)
        engine.changed.connect(self._refresh)
        self.parent_model.activated.connect(self._refresh)
        self.data.itemChanged.connect(self._refresh)
        self.data.model().rowsInserted.connect(self._refresh)
        self.data.model().rowsRemoved.connect(self._refresh)
        QgsProject.instance().cleared.connect(self._leave_project)
        self._refresh()

    def showEvent(self, event: object) -> None:
        self.data.follow_project()
        self._refresh()

    def _leave_project(self) -> None:
        """Retraining that is under way goes on, as it cannot be continued later."""
        self.parent_model.reset()
        self.name.clear()
        self.minutes.setValue(_DEFAULT_MINUTES)
        if self.panel.task is None:
            self.panel.clear()
            self._clear_result()
        self._refresh()

    def _clear_result(self) -> None:
        for widget in (self.verdict, self.summary, self.table, self.differences_button, self.switch_button):
            widget.hide()
        self.plot.reset()

    def _ask_for_sweep(self) -> None:
        self.sweep_wanted.emit(*next(iter(self._unchecked.items())))

    def _choose_reviews(self) -> None:
        for path in QFileDialog.getOpenFileNames(self, "Reviews", str(results_folder()), "GeoPackage (*.gpkg)")[0]:
            self.data.add(Path(path))

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Folder of labelled images"):
            self.data.add(Path(folder))

    def _start(self) -> None:
        with self.panel.attempt():
            data = self._data_to_learn_from()
            rasters = review_rasters(data, QgsProject.instance())
            name = self.name.text().strip() or self.name.placeholderText()
            output = unused_path(Path(self._engine.facts["models_folder"]), name)
            arguments = ["retrain", *map(str, data), "-o", str(output), *rasters.arguments]
            arguments += ["--model", self.parent_model.currentData(), "--minutes", f"{self.minutes.value():g}"]
            self._learnt_from = data
            self._differences = unused_path(results_folder(), f"{output.name}-differences", ".gpkg")
            arguments += ["--differences", str(self._differences), *training_device_arguments()]
            self._clear_result()
            task = self._engine.run(arguments, rasters.credentials)
            task.progressed.connect(self._plot_loss)
            self.panel.follow(task, "Reading the labels", self._compare)

    def _data_to_learn_from(self) -> list[Path]:
        ticked = [Path(saved(path)) for path in self.data.ticked()]
        if not ticked:
            raise Refusal("There is nothing to learn from. Review some boxes, or add a review or a folder.")
        # Every review of the project is listed, and the engine refuses one that teaches nothing.
        untouched = [path for path in ticked if is_untouched(path)]
        if not untouched or untouched == ticked:
            return ticked
        names = ", ".join(path.name for path in untouched)
        self.panel.notes.say(f"Left out, as nothing is reviewed there yet: {names}.")
        return [path for path in ticked if path not in untouched]

    def _plot_loss(self, event: dict[str, Any]) -> None:
        if event.get("loss") is not None:
            self.plot.add(event["loss"])

    def _compare(self, result: dict[str, Any]) -> None:
        self.new_model = result["output"]
        self.plot.hide()
        self.verdict.say(_VERDICTS[result["verdict"]])
        self.summary.say(result["summary"])
        self.table.clear()
        for entry in result["classes"]:
            scores = ("–" if entry[key] is None else f"{entry[key]:.1f}" for key in ("old_ap50", "new_ap50"))
            item = QTreeWidgetItem(self.table, [entry["name"], str(entry["labels"]), *scores])
            for column in (1, 2, 3):
                item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.table.setVisible(bool(result["classes"]))
        self.switch_button.setText("Use the new model" + ("" if result["verdict"] == "better" else " anyway"))
        self.switch_button.show()
        self.differences_button.setVisible(any((result["differences"] or {}).values()))
        self._engine.list_models()

    def _show_differences(self) -> None:
        add_differences(self._differences, Path(self.new_model).name, self._learnt_from)
        self.differences_button.hide()

    def _switch(self) -> None:
        self._engine.use_model(self.new_model)
        self.switch_button.hide()
        self.panel.status.say(f"Now using {Path(self.new_model).name}. The old model is still on the Models page.")

    def _refresh(self) -> None:
        if self.isVisible() and self._engine.models:
            known = (entry["name"] for entry in self.parent_model.chosen()["card"]["classes"])
            self._unchecked = unchecked_new_classes(self.data.ticked(), known)
        name = next(iter(self._unchecked), None)
        self.advice.say(_ADVICE.format(name) if name else "")
        self.sweep_button.setVisible(bool(name))
        facts = self._engine.facts
        lacks_torch = bool(facts) and not facts["torch"]
        self.start_button.setText("Retrain anyway" if name else "Retrain")
        self.torch_button.setVisible(lacks_torch)
