"""The Detect page: starts a detection and hands its result to the review."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsMapLayer, QgsProcessingUtils, QgsProject, QgsRasterLayer
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QApplication, QMenu, QPushButton, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.addresses import redacted
from aqe_plugin.dock.detect_form import WHOLE_LAYER, DetectForm
from aqe_plugin.dock.imagery_choice import LAYER
from aqe_plugin.dock.pending import PendingDetection, PendingPanel, pending_in_project
from aqe_plugin.dock.selectors import detection_device_arguments
from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.engine_client.environment import engine_python
from aqe_plugin.engine_client.process import EngineTask, engine_command, shell_line
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.detection import DetectionInput, date_arguments, filter_arguments, prepare_input
from aqe_plugin.inputs.rasters import gdal_name, has_secrets
from aqe_plugin.inputs.sample import sample_layer
from aqe_plugin.inputs.saving import SavingTask
from aqe_plugin.paths import unused_path
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.review.rasters import REVIEW_PROPERTY
from aqe_plugin.widgets import button, row
from aqe_plugin.wording import describe_detection


class DetectPage(QWidget):
    review_wanted = pyqtSignal()

    def __init__(self, iface: QgisInterface, engine: EngineClient, review: ReviewPage) -> None:
        super().__init__()
        self._iface = iface
        self._engine = engine
        self._review = review
        self.form = DetectForm(iface.mapCanvas(), engine)
        self.panel = TaskPanel()
        self.run_button = button("Run", self.detect, "/mActionStart.svg")
        self.more_button = QPushButton("More")
        menu = QMenu(self.more_button)
        menu.addAction("Preview what the model sees", self.preview)
        menu.addAction("Label without detecting", self.label)
        menu.addAction("Copy as a shell command", self.copy_command)
        menu.addAction("Try the sample", self.try_sample)
        self.more_button.setMenu(menu)
        self.sample_button = button("Try the sample", self.try_sample)
        self.review_button = button("Review the boxes", self.review_wanted.emit, "/mActionArrowRight.svg")
        self.pending = PendingPanel()
        self._buttons = row(self.run_button, self.more_button)
        self._buttons.layout().setStretch(0, 1)

        layout = QVBoxLayout(self)
        for widget in (self.form, self._buttons, self.sample_button, self.panel, self.review_button, self.pending):
            layout.addWidget(widget)
        layout.addStretch()
        self.pending.continue_wanted.connect(self._continue)
        self.pending.open_wanted.connect(lambda pending: review.go_to(Path(pending.output)))
        self.pending.discard_wanted.connect(self._discard)
        self.panel.busy_changed.connect(self._refresh)
        self.form.imagery.changed.connect(self._refresh)
        review.review_changed.connect(self._refresh)
        iface.currentLayerChanged.connect(self._follow_layer)
        iface.projectRead.connect(self._refresh)
        QgsProject.instance().cleared.connect(self._leave_project)
        self._follow_layer(iface.activeLayer())
        self._refresh()

    def detect(self) -> None:
        with self.panel.attempt():
            self._start("detect")

    def label(self) -> None:
        with self.panel.attempt():
            self._start("new")

    def try_sample(self) -> None:
        layer = sample_layer()
        self._iface.setActiveLayer(layer)
        self._iface.zoomToActiveLayer()
        self.form.imagery.kind.setCurrentIndex(LAYER)
        self.form.raster.setLayer(layer)
        self.form.area.setCurrentIndex(WHOLE_LAYER)
        self.detect()

    def preview(self) -> None:
        with self.panel.attempt():
            imagery = self.form.imagery.chosen()
            layer_id = imagery.layers[0].id() if imagery.layers else ""
            title = f"{imagery.title} as the model sees it"
            output = Path(QgsProcessingUtils.generateTempFilename("preview.tif"))
            options = self._options("view", output)
            prepared = self._prepare(output)

            def show(_: dict[str, Any]) -> None:
                _add_above(QgsRasterLayer(str(output), title), layer_id)
                self.panel.status.say(f"Added the temporary layer “{title}”.")

            def draw() -> None:
                task = self._engine.run(_arguments("view", prepared, options), prepared.credentials)
                self.panel.follow(task, "Drawing", show)
                task.failed.connect(lambda message: self._hand_over(prepared, task, message, draw))

            self._save_pixels(prepared, draw)

    def copy_command(self) -> None:
        with self.panel.attempt():
            output = self._fresh_output()
            options = self._options("detect", output)
            prepared = self._prepare(output)
            if prepared.pixels:
                prepared.remove_area_file()
                raise Refusal("Only QGIS can read this imagery. Run once here, then choose the saved pixels.")
            command = engine_command(engine_python(), _arguments("detect", prepared, options))
            QApplication.clipboard().setText(shell_line(command))
            lines = [f"The command is on the clipboard. It writes {output}"]
            if output != self.form.review_path():
                lines.append("Then merge that from the Review page's menu.")
            if any(map(has_secrets, prepared.rasters)):
                lines.append("The raster's login or signature is left out: put it back into the address.")
            if prepared.credentials:
                lines.append(f"First set these variables in the shell: {', '.join(prepared.credentials)}.")
            self.panel.status.say("\n".join(lines))

    def _leave_project(self) -> None:
        """A detection under way is stopped, or its boxes would land in the next project. Its own can continue it."""
        self.panel.cancel()
        self.panel.clear()
        self.form.reset()
        self._refresh()

    def _follow_layer(self, layer: QgsMapLayer | None) -> None:
        """The raster that was just opened or clicked is the one that Run is expected to search."""
        if isinstance(layer, QgsRasterLayer) and self.panel.task is None:
            self.form.raster.setLayer(layer)

    def _fresh_output(self) -> Path:
        """The engine never writes to a review that exists; QGIS merges a fresh file into it."""
        review = self.form.review_path()
        return unused_path(review.parent, f"{review.stem}-run", ".gpkg") if review.exists() else review

    def _prepare(self, output: Path) -> DetectionInput:
        return prepare_input(self.form.imagery.chosen(), self.form.area_to_search(), self.form.gsd_m(), output)

    def _options(self, command: str, output: Path) -> list[str]:
        options = ["-o", str(output), "--model", self._engine.model["path"]]
        if command != "view":
            options += date_arguments(self.form.date.text())
        if command == "detect":
            options += filter_arguments(self.form.min_score.value(), ",".join(self.form.classes.checkedItems()))
            options += detection_device_arguments()
        return options

    def _save_pixels(self, prepared: DetectionInput, then: Callable[[], None]) -> None:
        if not prepared.pixels:
            then()
            return
        task = SavingTask(prepared.pixels, self)
        for stopped in (task.failed, task.cancelled):
            stopped.connect(lambda *_: prepared.remove_area_file())
        task.succeeded.connect(lambda _: self.panel.notes.say("\n".join(prepared.notes)))
        self.panel.follow(task, prepared.pixels[0].stage.capitalize(), lambda _: then())

    def _hand_over(self, prepared: DetectionInput, task: EngineTask, message: str, again: Callable[[], None]) -> bool:
        """After a failure, copy the pixels and start `again` if that may help."""
        if not (task.could_not_read and prepared.hand_over(message)):
            return False
        self.panel.clear()
        self._save_pixels(prepared, again)
        return True

    def _start(self, command: str) -> None:
        imagery = self.form.imagery.chosen()
        review = self.form.review_path()
        output = self._fresh_output()
        if review.exists():
            # Refuses a file that is not a review now, and not after the search.
            read_runs(review)
        options = self._options(command, output)
        prepared = self._prepare(output)
        # The layers may be gone by the time that their pixels are saved.
        planned = PendingDetection.of(
            _arguments(command, prepared, options), imagery.layers, output, review, prepared.area_file
        )

        def launch() -> None:
            arguments = _arguments(command, prepared, options)
            pending = planned.running(arguments)
            self._launch(pending, arguments, prepared.credentials, partial(self._hand_over, prepared, again=launch))

        self._save_pixels(prepared, launch)

    def _continue(self, pending: PendingDetection) -> None:
        with self.panel.attempt():
            if pending.awaits_merge:
                self._deliver(pending)
            else:
                arguments, credentials = pending.command()
                self._launch(pending, [*arguments, "--resume"], credentials)
        self._refresh()

    def _discard(self, pending: PendingDetection) -> None:
        with self.panel.attempt():
            pending.discard()
        self._refresh()

    def _launch(
        self,
        pending: PendingDetection,
        arguments: list[str],
        credentials: dict[str, str],
        recover: Callable[[EngineTask, str], bool] = lambda task, message: False,
    ) -> None:
        def tidy_up() -> None:
            if not pending.can_continue:
                pending.forget()

        def recover_or_tidy_up(message: str) -> None:
            if not recover(task, message):
                tidy_up()

        task = self._engine.run(arguments, credentials)
        pending.remember()
        task.cancelled.connect(tidy_up)
        self.panel.follow(task, "Starting", lambda result: self._conclude(pending, result))
        task.failed.connect(recover_or_tidy_up)

    def _conclude(self, pending: PendingDetection, result: dict[str, Any]) -> None:
        self._deliver(pending)
        if "counts" in result:
            review = Path(pending.review)
            place = f"Saved as {review.name}, in the folder “{Path(*review.parent.parts[-2:])}”."
            self.panel.status.say(f"{describe_detection(result)}\n{place}")
        else:
            self.review_wanted.emit()

    def _deliver(self, pending: PendingDetection) -> None:
        layers = pending.layers()
        for layer in layers:
            layer.setCustomProperty(REVIEW_PROPERTY, pending.review)
        # Otherwise the review shows what the model saw: the saved pixels, or the mosaic.
        is_own_file = len(pending.layer_keys) == len(layers) == 1 and layers[0].providerType() == "gdal"
        raster = layers[0] if is_own_file and redacted(gdal_name(layers[0])) in pending.arguments else None
        try:
            self._review.receive(Path(pending.review), Path(pending.output), raster)
        except Refusal as refusal:
            raise Refusal(f"{refusal}\nThe new boxes are safe in {Path(pending.output).name}.") from refusal
        pending.discard()
        self.form.output.setFilePath("")

    def _refresh(self) -> None:
        idle = self.panel.task is None
        self.form.setEnabled(idle)
        self.form.set_open_review(self._review.path)
        self._buttons.setVisible(idle)
        self.sample_button.setVisible(
            idle and self.form.imagery.kind.currentIndex() == LAYER and not self.form.raster.count()
        )
        self.review_button.setVisible(idle and self._review.path is not None)
        waiting = None
        for pending in pending_in_project() if idle else []:
            if pending.awaits_merge and Path(pending.output) == self._review.path:
                pending.forget()
            else:
                waiting = pending
        self.pending.offer(waiting)


def _arguments(command: str, prepared: DetectionInput, options: list[str]) -> list[str]:
    area = [] if command == "new" else prepared.area_arguments
    return [command, *prepared.rasters, *prepared.options, *area, *options]


def _add_above(layer: QgsRasterLayer, other_id: str) -> None:
    """QGIS would put it by the selected layer, where the imagery may hide it or it may hide the boxes."""
    project = QgsProject.instance()
    other = project.layerTreeRoot().findLayer(other_id)
    project.addMapLayer(layer, other is None)
    if other is not None:
        other.parent().insertLayer(other.parent().children().index(other), layer)
