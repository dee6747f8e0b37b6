"""Find more like these: running `aqe find` for a class, and again whenever a page of its boxes has been decided."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from qgis.core import QgsGeometry, QgsProject
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.finding import FEWEST_EXAMPLES
from aqe_plugin.aqe_contract.schema import DETECTIONS, UNREVIEWED
from aqe_plugin.engine_client.process import EngineTask
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.detection import write_area
from aqe_plugin.inputs.imagery import SearchArea
from aqe_plugin.inputs.rasters import review_rasters
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.suggestions import take_suggestions
from aqe_plugin.review.describer import ready_engine
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.records import Edit

DECISIONS_A_SEARCH = 10
_PAUSE_MS = 500
_FOUND = "found.gpkg"


@dataclass
class _Search:
    task: EngineTask
    folder: TemporaryDirectory[str]
    is_asked: bool
    """False for one that follows from the analyst's decisions."""
    result: dict[str, Any] | None = None


class Finder(QObject):
    """`class_name` is None until it starts and once it stops.

    `progress` is how far the search under way has come. `coverage` is the most of the ground that one has covered.
    """

    changed = pyqtSignal()
    failed = pyqtSignal(str)

    def __init__(self, queue: Queue) -> None:
        super().__init__()
        self.class_name: str | None = None
        self.progress: float | None = None
        self.coverage: float | None = None
        self._queue = queue
        self._review = queue.review
        self._search: _Search | None = None
        self._decided: set[int] = set()
        self._first_step = 0  # the length of the history once the first suggestions were in
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS, timeout=self._go_on)
        self._review.changed.connect(self._follow)
        self._review.reloaded.connect(self.stop)

    @property
    def busy(self) -> bool:
        return self._search is not None or self._timer.isActive()

    @property
    def is_on_show(self) -> bool:
        """Whether the queue is that of the class."""
        return self._is_own(self._queue.filter.class_name)

    def start(self, class_name: str, *, nearby: bool = True) -> None:
        """Search the queue's area: all of it, or only the ground `nearby` the examples."""
        review = self._review
        if not review.is_writable:
            raise Refusal(f"{review.path.name} is read-only, so it cannot take suggestions. Open a copy.")
        with review.read() as tables:
            examples = list(islice(queries.examples(tables, class_name), FEWEST_EXAMPLES))
        if len(examples) < FEWEST_EXAMPLES:
            raise Refusal(f"Too few boxes of “{class_name}” to go by. Draw five or ten first.")
        search = self._launch(class_name, nearby=nearby, is_asked=True)
        self.stop()
        self.class_name = class_name
        self._watch(search)

    def stop(self) -> None:
        """The suggestions that are in the review stay."""
        self._drop_search()
        self._timer.stop()
        self.class_name = None
        self.coverage = None
        self._first_step = 0
        self.changed.emit()

    def _is_own(self, class_name: str | None) -> bool:
        return self.class_name is not None and class_key(class_name or "") == class_key(self.class_name)

    def _launch(self, class_name: str, *, nearby: bool, is_asked: bool) -> _Search:
        review = self._review
        python = ready_engine()
        rasters = review_rasters([review.path], QgsProject.instance())
        try:
            folder = TemporaryDirectory(prefix="aqe-find-")
        except OSError as error:
            raise Refusal(f"The search has no folder to work in ({error}). Free some space, and try again.") from error
        arguments = ["find", str(review.path), f"--class={class_name}", "-o", str(Path(folder.name, _FOUND))]
        if nearby:
            arguments.append("--nearby")
        if wkt := self._queue.filter.area_wkt:
            area = Path(folder.name, "area.gpkg")
            write_area(SearchArea(QgsGeometry.fromWkt(wkt), review.ground.crs), area)
            arguments += ["--area", str(area)]
        task = EngineTask(python, self, rasters.credentials)
        task.send([*arguments, *rasters.arguments])
        return _Search(task, folder, is_asked)

    def _watch(self, search: _Search) -> None:
        self._search = search
        self._decided = set()
        self.progress = 0.0
        search.task.progressed.connect(self._take_progress)
        search.task.succeeded.connect(self._take_result)
        search.task.failed.connect(self._take_failure)
        self.changed.emit()

    def _drop_search(self) -> None:
        if search := self._search:
            self._search = None
            if search.result is None:
                search.task.abandon()
            search.folder.cleanup()
        self.progress = None

    def _follow(self, edits: list[Edit]) -> None:
        if self.class_name is None:
            return
        if len(self._review.done) < self._first_step:
            self.stop()
        elif self._review.undone:
            # A search from decisions that are undone would also put an end to redoing them.
            self._decided = set()
            if self._search and not self._search.is_asked:
                self._drop_search()
                self.changed.emit()
        else:
            boxes = (edit.after for edit in edits if edit.table == DETECTIONS and edit.after)
            self._decided.update(
                box["fid"] for box in boxes if box["status"] != UNREVIEWED and self._is_own(box["class"])
            )
            self._timer.start()

    def _take_progress(self, event: dict[str, Any]) -> None:
        self.progress = event["done"] / (event["total"] or 1)
        self.changed.emit()

    def _take_result(self, result: dict[str, Any]) -> None:
        if self._search:
            self._search.result = result
            self._timer.start(0)

    def _take_failure(self, message: str) -> None:
        self.stop()
        self.failed.emit(message)

    def _go_on(self) -> None:
        """Take in a search that has ended, or start the next one if it is due."""
        self._timer.setInterval(_PAUSE_MS)
        search = self._search
        if self.class_name is None or (search and search.result is None):
            return
        try:
            if self._review.is_waiting or self._review.has_unsaved_edits():
                self._timer.start()
            elif search and search.result:
                self._take_in(self.class_name, search, search.result)
            elif len(self._decided) >= DECISIONS_A_SEARCH and self.is_on_show:
                self._watch(self._launch(self.class_name, nearby=True, is_asked=False))
        except Refusal as error:
            self._take_failure(str(error))

    def _take_in(self, class_name: str, search: _Search, result: dict[str, Any]) -> None:
        grounds = {int(run): wkt for run, wkt in result["grounds"].items()}
        spared = {*self._queue.settled_fids(), *(box.fid for box in self._queue.selection.detections)}
        found = Path(search.folder.name, _FOUND)
        count = take_suggestions(self._review, found, class_name, grounds, spared, search.is_asked)
        self._drop_search()
        self._first_step = self._first_step or len(self._review.done)
        self.coverage = max(self.coverage or 0, result["share"])
        self.changed.emit()
        if search.is_asked and not count:
            self.failed.emit(
                f"Nothing more like “{class_name}” was found. Draw some that look different, and try again."
            )
