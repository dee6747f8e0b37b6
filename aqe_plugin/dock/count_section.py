"""How many: a table by zone and class that follows the open review, and the way to an audit."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import QgsCsException, QgsFeature, QgsProcessingUtils, QgsProject, QgsVectorLayer
from qgis.gui import QgisInterface, QgsCheckableComboBox
from qgis.PyQt.QtCore import QModelIndex, QTimer, pyqtSignal
from qgis.PyQt.QtGui import QShowEvent
from qgis.PyQt.QtWidgets import QCheckBox, QFileDialog, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract import counts
from aqe_plugin.count_layer import CHOICES, add_count_layer, find_count_layer, show_counts
from aqe_plugin.dock.count_table import CountTable
from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.dock.zone_choice import ZoneChoice
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.errors import Refusal
from aqe_plugin.export_formats import VECTOR_FORMATS, chosen_output
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.layer_files import layer_path, refuse_if_loaded, saved
from aqe_plugin.paths import unused_path
from aqe_plugin.review.core.review import open_layer
from aqe_plugin.review.layers import project_reviews
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.review.session import Session
from aqe_plugin.shapes import reprojected, union
from aqe_plugin.widgets import Form, button, narrow, refill, row

_AFTER_A_CHOICE_MS = 100
_AFTER_A_DECISION_MS = 2000  # so that a run of decisions is counted once


class CountSection(QWidget):
    """It counts only while someone can see the answer: here, or in its layer on the map."""

    audit_wanted = pyqtSignal(object, object)  # the ground, or None for all; and the classes

    def __init__(self, iface: QgisInterface, engine: EngineClient, review: ReviewPage) -> None:
        super().__init__()
        self._iface = iface
        self._engine = engine
        self._review = review
        self._counted: QgsVectorLayer | None = None
        self._rows: list[QgsFeature] = []
        self.is_stale = True
        self._is_saving = False
        self._timer = QTimer(self, singleShot=True, timeout=self._count)

        fields = QWidget()
        form = Form(fields)
        self.zones = ZoneChoice(form, "Zones", "None: the whole review")
        self.classes = QgsCheckableComboBox()
        self.classes.setDefaultText("The commonest")
        narrow(self.classes)
        self.series = QCheckBox("Every review in the project, by date")
        form.add(self.classes, "Classes")
        form.add(self.series)
        self.table = CountTable()
        self.audit_button = button("How sure is this?", self._audit)
        self.audit_button.setToolTip("Check a few cells drawn at random in the selected zones, or in all, for a margin")
        self.map_button = button("Add to map", self._add_to_map)
        self.save_button = button("Save…", self._save)
        self._buttons = row(self.audit_button, self.map_button, self.save_button)
        self.panel = TaskPanel()
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        for widget in (fields, self.table, self._buttons, self.panel):
            column.addWidget(widget)

        self.zones.changed.connect(self._count_soon)
        self.series.toggled.connect(self._count_soon)
        self.classes.checkedItemsChanged.connect(self._choose_classes)
        self.table.doubleClicked.connect(self._look_at_zone)
        self.panel.busy_changed.connect(self._show_state)
        engine.changed.connect(self._count_if_stale)
        review.review_changed.connect(self._take_review)
        self._take_review()

    def showEvent(self, _: QShowEvent) -> None:
        self._show_state()
        self._count_if_stale()

    def unload(self) -> None:
        self._timer.timeout.disconnect()

    @property
    def _session(self) -> Session | None:
        return self._review.workbench.session if self._review.workbench else None

    @property
    def _map_layer(self) -> QgsVectorLayer | None:
        return find_count_layer(self._session.layers.detections) if self._session else None

    def _take_review(self) -> None:
        self._rows = []
        self.table.show_rows([])
        if session := self._session:
            session.review.about_to_write.connect(self._stand_back)
            session.review.changed.connect(self._count_later)
            session.review.reloaded.connect(self._count_later)
            session.saver.saved.connect(self._follow_learning)
        if (layer := self._map_layer) is not None:
            zones, field, classes = json.loads(layer.customProperty(CHOICES))
            self.zones.choose(QgsProject.instance().mapLayer(zones), field)
            refill(self.classes, classes)
            self.classes.setCheckedItems(classes)
        self._count_soon()

    def _stand_back(self) -> None:
        """A reader would keep the decision from being written."""
        if self.is_stale:
            self._count_later()

    def _follow_learning(self) -> None:
        """A count that is due saves the confidences itself, and none is redone for each batch of described boxes."""
        is_due = self.is_stale and self.panel.task is None
        if not is_due and not (self._session and self._session.describer.share is not None):
            self._count_later()

    def _count_later(self) -> None:
        self._count_in(_AFTER_A_DECISION_MS)

    def _count_soon(self) -> None:
        self._count_in(_AFTER_A_CHOICE_MS)

    def _count_if_stale(self) -> None:
        if self.is_stale and self.panel.task is None:
            self._count_soon()

    def _count_in(self, milliseconds: int) -> None:
        self.is_stale = True
        if self.panel.task is not None and not self._is_saving:
            self.panel.cancel()
            self.panel.clear()
        self._timer.start(milliseconds)
        self._show_state()

    def _count(self) -> None:
        # A count for the map alone must not stop the analyst to save the confidences.
        if self.panel.task is not None or (self._session and self._session.saver.busy and not self.isVisible()):
            self._count_later()
        elif self._session and self._engine.models and (self.isVisible() or self._map_layer is not None):
            self._is_saving = False
            with self.panel.attempt():
                self._run(QgsProcessingUtils.generateTempFilename("counts.gpkg"), [], self._take_counts)

    def _run(self, output: str, options: list[str], then: Callable[[dict[str, Any]], object]) -> None:
        reviews = project_reviews() if self.series.isChecked() else list(filter(None, [self._review.path]))
        rasters = review_rasters(reviews, QgsProject.instance())
        arguments = ["count", *map(saved, reviews), *self.zones.arguments(), *rasters.arguments, "-o", output, *options]
        if not self._is_saving:
            self._timer.stop()  # which saving the confidences has started
        self.panel.follow(self._engine.run(arguments, rasters.credentials), "Counting", then)

    def _take_counts(self, result: dict[str, Any]) -> None:
        if self._timer.isActive():
            return  # something has changed since
        earlier = None if self._counted is None else layer_path(self._counted).parent
        self._counted = open_layer(Path(result["output"]), counts.LAYER)
        if self._session and not self._session.review.ground.crs.isValid():
            self._counted.setCrs(self._session.review.ground.crs)
        if earlier:
            shutil.rmtree(earlier, ignore_errors=True)
        self._rows = list(self._counted.getFeatures())
        self.is_stale = False
        self.classes.blockSignals(True)
        refill(self.classes, list(dict.fromkeys(each["class"] for each in self._rows)))
        self.classes.blockSignals(False)
        self._show_rows()

    def _chosen_classes(self) -> list[str]:
        boxes = Counter[str]()
        for each in self._rows:
            boxes[each["class"]] += each["boxes"]
        commonest = [name for name, _ in boxes.most_common(1)]
        self.classes.setDefaultText("".join(commonest))
        return self.classes.checkedItems() or commonest

    def _choose_classes(self) -> None:
        if not self.is_stale:
            with self.panel.attempt():
                self._show_rows()

    def _show_rows(self) -> None:
        classes = self._chosen_classes()
        self.table.show_rows([each for each in self._rows if each["class"] in classes])
        if (layer := self._map_layer) is not None and self._review.path:
            zones = self.zones.layer.currentLayer()
            choices = ["" if zones is None else zones.id(), self.zones.field.currentField(), classes]
            layer.setCustomProperty(CHOICES, json.dumps(choices))
            names = (self._review.path.stem, counts.full_name(self._review.path))
            own = [each for each in self.table.rows if each["review"] in names]
            show_counts(layer, own, self._counted)

    def _show_state(self) -> None:
        self.series.setVisible(self.series.isChecked() or len(project_reviews()) > 1)
        for widget in (self.table, self._buttons):
            widget.setEnabled(not self.is_stale and self.panel.task is None)

    def _audit(self) -> None:
        with self.panel.attempt():
            rows = self.table.selected_rows() or self.table.rows
            ground = None
            if self._session and self._counted is not None and self.zones.layer.currentLayer() is not None:
                zones = union(each.geometry() for each in rows)
                try:
                    ground = reprojected(zones, self._counted.crs(), self._session.review.ground.crs)
                except QgsCsException as error:
                    raise Refusal("The zones reach beyond the review's CRS. Select those on the imagery.") from error
            self.audit_wanted.emit(ground, frozenset(each["class"] for each in rows))

    def _add_to_map(self) -> None:
        with self.panel.attempt():
            if self._session and self._map_layer is None:
                add_count_layer(self._counted, self._session.layers.detections, self._session.review.path)
            self._show_rows()

    def _look_at_zone(self, index: QModelIndex) -> None:
        canvas = self._iface.mapCanvas()
        bounds = self.table.rows[index.row()].geometry().boundingBox().scaled(1.1)
        canvas.setExtent(canvas.mapSettings().layerExtentToOutputExtent(self._counted, bounds))
        canvas.refresh()

    def _save(self) -> None:
        review = self._review.path
        if review is None:
            return
        filters = {f"{name} (*{VECTOR_FORMATS[name]})": name for name in ("CSV", *VECTOR_FORMATS)}
        suggested = unused_path(review.parent, f"{review.stem}-counts", ".csv")
        typed, chosen = QFileDialog.getSaveFileName(self, "Save the counts", str(suggested), ";;".join(filters))
        if typed:
            with self.panel.attempt():
                is_whole_name = Path(typed).suffix.lower() in VECTOR_FORMATS.values()
                output = Path(typed) if is_whole_name else chosen_output(review, filters[chosen], typed)
                refuse_if_loaded(output, QgsProject.instance())
                # The dialog has asked about replacing the name that was typed, and no other.
                options = ["--overwrite"] if is_whole_name else []
                self._is_saving = True
                self._run(str(output), options, lambda _: self.panel.status.say(f"Saved to {output}"))
