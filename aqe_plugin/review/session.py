"""One open review, with everything that works on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from qgis.core import QgsGeometry, QgsPointXY
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.audit import CELL_PX
from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import CANDIDATES, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.layer_files import FINISH_WRITING
from aqe_plugin.review.core.audit_plan import AuditRequest
from aqe_plugin.review.core.finish import Finishing
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.index import BoxIndex
from aqe_plugin.review.core.learning import Learning
from aqe_plugin.review.core.listing import SIMILAR, VARIED, Filter
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.saving import ConfidenceSaver
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.core.sweep import Sweep
from aqe_plugin.review.core.sweep_plan import SweepPlan
from aqe_plugin.review.describer import Describer
from aqe_plugin.review.finder import Finder
from aqe_plugin.review.layers import Layers
from aqe_plugin.review.rasters import RunRasters
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.shapes import Area


class Session(QObject):
    failed = pyqtSignal(str)
    succeeded = pyqtSignal(str)
    gallery_wanted = pyqtSignal()

    def __init__(self, review: Review) -> None:
        super().__init__()
        self.review = review
        self.rasters = RunRasters(review)
        self.layers = Layers(review)
        self.selection = Selection(review)
        self.index = BoxIndex(review)
        self.describer = Describer(review.path)
        self.learning = Learning(self.index, self.describer.folder)
        self.saver = ConfidenceSaver(self.learning)
        self.queue = Queue(self.selection, self.learning, self.layers.saved_filter)
        self.sweep = Sweep(self.selection)
        self.finder = Finder(self.queue)
        review.has_unsaved_edits = self.layers.have_unsaved_boxes
        self.queue.listed.connect(lambda: self.layers.remember(self.queue.filter))
        self.sweep.moved.connect(lambda: self.layers.show_candidates(self.sweep.offers_candidates))
        self.sweep.moved.connect(self._stop_finding_in_sweep)
        self.learning.features_wanted.connect(self.describer.ask)
        self.describer.delivered.connect(self.learning.update)
        self.saver.saved.connect(self.layers.reload_boxes)
        FINISH_WRITING[review.path] = self.saver.save
        for part in (self.queue, self.sweep, self.learning, self.finder):
            part.failed.connect(self.failed)
        parts = (self.layers, self.selection, self.index, self.describer, self.learning, self.saver, self.queue)
        for child in (review, *parts, self.sweep, self.finder):
            child.setParent(self)

    def begin_learning(self) -> None:
        """It costs an engine's time, so it waits until somebody looks at the review."""
        self.learning.begin()
        self.describer.resume()

    def show_similar(self) -> None:
        """List the undecided boxes of any class by how much they look like those in hand."""
        if not self.selection.detections:
            raise Refusal("Select a box first, to see its like.")
        if self.describer.problem and not self.learning.has_features:
            raise Refusal(f"The boxes cannot be compared. {self.describer.problem}")
        examples = tuple(detection.fid for detection in self.selection.detections)
        self.selection.clear()
        self.queue.refilter(order=SIMILAR, similar_to=examples, class_name=None, status=UNREVIEWED)
        self.gallery_wanted.emit()

    def find_more(self, class_name: str | None, *, nearby: bool = True) -> None:
        """Search for more of a class, by default that of the latest drawn box, and list what is suggested."""
        with self.review.read() as tables:
            name = class_name or queries.latest_drawn_class(tables)
        if name is None:
            raise Refusal("Draw five or ten examples first, or select an accepted box of the class to find.")
        name = self.review.spelling(name)
        was_on_show = self.finder.is_on_show and self.finder.class_name == name
        self.finder.start(name, nearby=nearby)
        if not was_on_show:
            self.selection.clear()
            self.queue.refilter(**asdict(Filter(VARIED, name, CANDIDATES, self.queue.filter.area_wkt)))
        self.gallery_wanted.emit()

    def prepare_finishing(self) -> Finishing:
        self.finder.stop()
        self.saver.save()
        if (tally := self.queue.tally) is None:
            raise Refusal("The boxes are still being listed. Try again in a moment.")
        return Finishing(self.review, tally, self.queue.filter.class_name)

    def classes(self) -> list[str]:
        """Return each class once, spelt as the model does if it knows it."""
        names = [*sorted(self.queue.classes), *self.review.model_classes]
        return sorted({class_key(name): name for name in names}.values(), key=str.casefold)

    def sweep_area(
        self, area: QgsGeometry | None, near: QgsPointXY, cell_size: float, classes: frozenset[str] | None
    ) -> None:
        """Sweep the part of `area` that lies on its raster or, with no area, the whole raster that is `near`."""
        run = self.rasters.run_at(near if area is None else area.pointOnSurface().asPoint())
        footprint = self.rasters.footprint(run)
        self.sweep.start(SweepPlan(footprint if area is None else Area(footprint).clip(area), cell_size, classes, run))

    def audit(self, area: QgsGeometry | None, classes: frozenset[str]) -> None:
        """Audit the count of these classes in `area` or, with no area, on all the review's rasters."""
        cell_size = CELL_PX * self.review.pixel_size(self.review.latest_run)
        parts = []
        for run in {run.source: run for _, run in sorted(self.review.runs.items())}.values():
            footprint = self.rasters.footprint(run)
            part = footprint if area is None else Area(footprint).clip(area)
            if part.area() > 0:
                parts.append(SweepPlan(part, cell_size, classes, run))
        if not parts:
            raise Refusal("Those zones lie outside the imagery. Choose some that overlap it.")
        self.saver.save()
        self.sweep.start_audit(AuditRequest(parts, classes))

    def sweep_round_boxes(self, class_name: str, cell_size: float) -> None:
        """Sweep for one class where it has been labelled, on the raster of its latest box."""
        with self.review.read() as tables:
            boxes = list(queries.examples(tables, class_name))
        if not boxes:
            raise Refusal(f"{self.review.path.name} has no box of “{class_name}” any more. Draw one first.")
        run = self.review.run_of(boxes[-1])
        spots = QgsGeometry.collectGeometry([from_blob(row["geom"]).centroid() for row in boxes])
        footprint = self.rasters.footprint(run)
        spots = spots.intersection(footprint)
        bounds = spots.boundingBox()
        margin = self.review.ground.frame(Box.at(bounds.center())).square(cell_size).height() / 2
        area = Area(footprint).clip(QgsGeometry.fromRect(bounds.buffered(margin)))
        self.sweep.start(SweepPlan(area, cell_size, frozenset([class_name]), run, spots))

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> bool:
        """Do something that the analyst asked for, and say why if it cannot be done."""
        try:
            action(*arguments)
        except Refusal as error:
            self.failed.emit(str(error))
            return False
        return True

    def close(self) -> None:
        self.finder.stop()
        self.review.forget_history()
        FINISH_WRITING.pop(self.review.path, None)
        self.saver.close()
        self.learning.close()
        self.describer.close()
        self.queue.close()
        self.index.close()
        self.sweep.close()
        self.deleteLater()

    def _stop_finding_in_sweep(self) -> None:
        """Marking a cell as checked speaks for its candidates, so they must not change meanwhile."""
        if self.sweep.cell:
            self.finder.stop()
