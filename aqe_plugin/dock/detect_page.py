"""The Detect page: starts a search and hands its result to the review."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import QgsMapLayer, QgsProcessingUtils, QgsProject, QgsRasterLayer
from qgis.gui import QgisInterface
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QApplication, QMenu, QPushButton, QVBoxLayout, QWidget

from aqe_plugin.dock.detect_form import WHOLE_LAYER, DetectForm
from aqe_plugin.dock.job_panel import JobPanel
from aqe_plugin.dock.runs import Run, stopped_runs
from aqe_plugin.dock.stopped_run_panel import StoppedRunPanel
from aqe_plugin.engine.client import Engine
from aqe_plugin.engine.environment import engine_python
from aqe_plugin.engine.process import engine_command, shell_line
from aqe_plugin.errors import Refusal
from aqe_plugin.imagery.download_job import DownloadJob
from aqe_plugin.imagery.sample import sample_layer
from aqe_plugin.imagery.search import Search, finding_arguments, prepare_search
from aqe_plugin.imagery.source import is_online
from aqe_plugin.paths import unused_path
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.imagery import REVIEW_PROPERTY
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.widgets import button, row
from aqe_plugin.wording import describe_detection


class DetectPage(QWidget):
    review_wanted = pyqtSignal()

    def __init__(self, iface: QgisInterface, engine: Engine, review: ReviewPage) -> None:
        super().__init__()
        self._iface, self._engine, self._review = iface, engine, review
        self.form = DetectForm(iface.mapCanvas(), engine)
        self.panel = JobPanel()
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
        self.stopped = StoppedRunPanel()
        self._buttons = row(self.run_button, self.more_button)
        self._buttons.layout().setStretch(0, 1)

        layout = QVBoxLayout(self)
        for widget in (self.form, self._buttons, self.sample_button, self.panel, self.review_button, self.stopped):
            layout.addWidget(widget)
        layout.addStretch()
        self.stopped.continue_wanted.connect(self._continue)
        self.stopped.open_wanted.connect(lambda run: review.go_to(Path(run.output)))
        self.stopped.discard_wanted.connect(self._discard)
        self.panel.busy_changed.connect(self._refresh)
        self.form.raster.layerChanged.connect(self._refresh)
        review.review_changed.connect(self._refresh)
        iface.currentLayerChanged.connect(self._follow_layer)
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
        self.form.raster.setLayer(layer)
        self.form.area.setCurrentIndex(WHOLE_LAYER)
        self.detect()

    def preview(self) -> None:
        with self.panel.attempt():
            layer = self.form.layer()
            title, layer_id = f"{layer.name()} as the model sees it", layer.id()
            output = Path(QgsProcessingUtils.generateTempFilename("preview.tif"))
            search = self._prepare(output)
            arguments = self._arguments("view", search, output)

            def show(_: dict[str, Any]) -> None:
                _add_above(QgsRasterLayer(str(output), title), layer_id)
                self.panel.status.say(f"Added the temporary layer “{title}”.")

            self._fetch(search, lambda: self.panel.follow(self._engine.run(arguments), "Drawing", show))

    def copy_command(self) -> None:
        with self.panel.attempt():
            if is_online(self.form.layer()):
                raise Refusal("A shell cannot read an online layer. Run once here, then choose the saved imagery.")
            output = self._fresh_output()
            arguments = self._arguments("detect", self._prepare(output), output)
            QApplication.clipboard().setText(shell_line(engine_command(engine_python(), arguments)))
            later = "" if output == self.form.review_path() else "\nThen merge that from the Review page's menu."
            self.panel.status.say(f"The command is on the clipboard. It writes {output}{later}")

    def _follow_layer(self, layer: QgsMapLayer | None) -> None:
        """The raster that was just opened or clicked is the one that Run is expected to search."""
        if isinstance(layer, QgsRasterLayer) and self.panel.job is None:
            self.form.raster.setLayer(layer)

    def _fresh_output(self) -> Path:
        """The engine never writes to a review that exists; QGIS merges a fresh file into it."""
        review = self.form.review_path()
        return unused_path(review.parent, f"{review.stem}-run", ".gpkg") if review.exists() else review

    def _prepare(self, output: Path) -> Search:
        return prepare_search(self.form.layer(), self.form.geometry_to_search(), self.form.gsd_m(), output)

    def _arguments(self, command: str, search: Search, output: Path) -> list[str]:
        arguments = [command, *search.arguments, "-o", str(output), "--model", self._engine.model["path"]]
        if command != "new":
            arguments += search.area_arguments
        if command == "detect":
            arguments += finding_arguments(self.form.min_score.value(), ",".join(self.form.classes.checkedItems()))
        return arguments

    def _fetch(self, search: Search, then: Callable[[], None]) -> None:
        if search.download is None or search.pixels is None:
            then()
            return
        job = DownloadJob(self.form.layer(), search.download, search.pixels, self)
        for stopped in (job.failed, job.cancelled):
            stopped.connect(lambda *_: search.remove_area_file())
        self.panel.follow(job, "Downloading", lambda _: then())

    def _start(self, command: str) -> None:
        layer, review, output = self.form.layer(), self.form.review_path(), self._fresh_output()
        if review.exists():
            # Refuses a file that is not a review now, and not after the search.
            read_runs(review)
        search = self._prepare(output)
        area_file = str(search.area_file) if search.area_file else None
        run = Run(self._arguments(command, search, output), str(output), str(review), layer.id(), area_file)
        self._fetch(search, lambda: self._launch(run, run.arguments))

    def _continue(self, run: Run) -> None:
        with self.panel.attempt():
            if run.awaits_merge:
                self._deliver(run)
            else:
                self._launch(run, [*run.arguments, "--resume"])
        self._refresh()

    def _discard(self, run: Run) -> None:
        with self.panel.attempt():
            run.discard()
        self._refresh()

    def _launch(self, run: Run, arguments: list[str]) -> None:
        job = self._engine.run(arguments)
        run.remember()
        for stopped in (job.failed, job.cancelled):
            stopped.connect(lambda *_: None if run.can_continue else run.forget())
        self.panel.follow(job, "Starting", lambda result: self._conclude(run, result))

    def _conclude(self, run: Run, result: dict[str, Any]) -> None:
        self._deliver(run)
        if "counts" in result:
            review = Path(run.review)
            place = f"Saved as {review.name}, in the folder “{Path(*review.parent.parts[-2:])}”."
            self.panel.status.say(f"{describe_detection(result)}\n{place}")
        else:
            self.review_wanted.emit()

    def _deliver(self, run: Run) -> None:
        raster = QgsProject.instance().mapLayer(run.layer_id)
        if raster is not None:
            raster.setCustomProperty(REVIEW_PROPERTY, run.review)
        if raster is not None and is_online(raster):
            # The review then shows the saved pixels, which are what the model saw.
            raster = None
        try:
            self._review.receive(Path(run.review), Path(run.output), raster)
        except Refusal as refusal:
            raise Refusal(f"{refusal}\nThe new boxes are safe in {Path(run.output).name}.") from refusal
        run.discard()
        self.form.output.setFilePath("")

    def _refresh(self) -> None:
        idle = self.panel.job is None
        self.form.setEnabled(idle)
        self.form.set_open_review(self._review.path)
        self._buttons.setVisible(idle)
        self.sample_button.setVisible(idle and self.form.raster.currentLayer() is None)
        self.review_button.setVisible(idle and self._review.path is not None)
        waiting = None
        for run in stopped_runs() if idle else []:
            if run.awaits_merge and Path(run.output) == self._review.path:
                run.forget()
            else:
                waiting = run
        self.stopped.offer(waiting)


def _add_above(layer: QgsRasterLayer, other_id: str) -> None:
    """QGIS would put it by the selected layer, where the imagery may hide it or it may hide the boxes."""
    project = QgsProject.instance()
    other = project.layerTreeRoot().findLayer(other_id)
    project.addMapLayer(layer, other is None)
    if other is not None:
        other.parent().insertLayer(other.parent().children().index(other), layer)
