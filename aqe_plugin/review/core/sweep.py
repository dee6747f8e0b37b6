"""Going through ground cell by cell, to find what the model missed and to mark the ground as checked.

A sweep takes all the cells of an area. An audit takes cells drawn at random, and in the order of the draw.
"""

from __future__ import annotations

from functools import partial
from itertools import chain

from qgis.core import QgsGeometry, QgsRectangle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import CANDIDATES, CHECKED_AREAS, DETECTIONS
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.audit import Audit
from aqe_plugin.review.core.audit_plan import AuditRequest, DrawnAudit, prepare_audit
from aqe_plugin.review.core.background import BackgroundJob
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.core.sweep_plan import Survey, SweepPlan, checked_for, classes_seen, survey
from aqe_plugin.review.store.audits import add_audit
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.records import Detection, Edit


class Sweep(QObject):
    moved = pyqtSignal()
    counted = pyqtSignal()
    failed = pyqtSignal(str)

    def __init__(self, selection: Selection) -> None:
        super().__init__()
        self.selection = selection
        self.review = selection.review
        self.plan: SweepPlan | None = None
        self.audit: Audit | None = None
        self.classes: frozenset[str] = frozenset()
        self.cells: list[QgsGeometry] = []
        self.checked: set[int] = set()
        self.position: int | None = None
        self._bounds: list[QgsRectangle] = []
        self._checked_for: dict[int, set[str]] = {}
        self._background = BackgroundJob()
        self._background.finished.connect(self._begin)
        self._background.failed.connect(self.failed)
        self.failed.connect(self.counted)
        self.review.about_to_write.connect(self._background.cancel)
        self.review.changed.connect(self._follow)
        self.review.reloaded.connect(self._stop_if_started)

    @property
    def cell(self) -> QgsGeometry | None:
        return None if self.position is None else self.cells[self.position]

    @property
    def offers_candidates(self) -> bool:
        """A sweep for a class that no model knows has none, and the others' would only be in the way."""
        return self.position is not None and any(map(self.review.is_model_class, self.classes))

    @property
    def is_preparing(self) -> bool:
        return self._background.busy

    @property
    def checked_in_a_row(self) -> int:
        """The number of cells before the first unchecked one."""
        return next((position for position in range(len(self.cells)) if position not in self.checked), len(self.cells))

    def start_audit(self, request: AuditRequest) -> None:
        self.stop()
        self._background.start(partial(prepare_audit, self.review, request))
        self.counted.emit()

    def start(self, plan: SweepPlan) -> None:
        """Begin at the first cell that is not yet checked, which also resumes an earlier sweep."""
        if plan.area.area() <= 0:
            raise Refusal("That area lies outside the raster. Choose one that overlaps it.")
        self._background.start(partial(survey, self.review, plan))

    def close(self) -> None:
        self._background.cancel()

    def stop(self) -> None:
        self.close()
        self.plan = None
        self.audit = None
        self.cells = []
        self.checked = set()
        self.go(None)

    def go(self, position: int | None) -> None:
        self.position = position
        self.selection.select(self.undecided(CANDIDATES)[:1])
        self.moved.emit()
        self.counted.emit()

    def step(self, places: int) -> None:
        if self.cells:
            # An analyst who could pass over the hard cells would audit only the easy ones.
            last = min(self.checked_in_a_row if self.audit else len(self.cells), len(self.cells) - 1)
            self.go(0 if self.position is None else min(max(self.position + places, 0), last))

    def undecided(self, table: str) -> list[Detection]:
        """Return the cell's unreviewed detections or candidates, the likeliest first."""
        if self.plan is None or self.cell is None:
            return []
        with self.review.read() as tables:
            found = decisions.undecided(tables, table, self.cell, self.classes)
        return sorted(found, key=_rank)

    def step_box(self, places: int) -> None:
        """Select the next or previous undecided box of the cell: candidates first, then detections."""
        if boxes := self.undecided(CANDIDATES) + self.undecided(DETECTIONS):
            fids = [box.fid for box in boxes]
            current = self.selection.single
            place = (fids.index(current.fid) + places) % len(fids) if current and current.fid in fids else 0
            self.selection.select([boxes[place]])

    def move_on(self, decided: Detection) -> None:
        """Select the box that follows one just decided, among the cell's candidates or its detections."""
        self.selection.select([box for box in self.undecided(decided.table) if _rank(box) > _rank(decided)][:1])

    def check(self) -> None:
        """Mark the cell as fully checked, and go to the next that is not."""
        if self.plan is None or self.position is None:
            return
        if not self.classes:
            raise Refusal(
                "No class has been searched for on all this ground, or drawn. Draw a first box, or stop the sweep "
                "and tick the classes to check for."
            )
        if self.position not in self.checked or self.undecided(DETECTIONS):
            run = self.audit.runs_under(self.position)[0] if self.audit else self.plan.run
            with self.review.change("check cell") as tables:
                decisions.check(tables, self.review, self.cell, self.classes, run)
        self._go_to_unchecked(0 if self.audit else self.position)

    def return_to(self, edits: list[Edit]) -> None:
        """Go to the cell in which something was undone or redone."""
        rows = (after or before for table, before, after in edits if table != CHECKED_AREAS or not (before and after))
        spots = [from_blob(row["geom"]).pointOnSurface() for row in rows if row]
        for position in self._meeting(spots[0].boundingBox()) if spots else []:
            if position != self.position and self.cells[position].intersects(spots[0]):
                self.go(position)

    def _stop_if_started(self) -> None:
        """A merge, or its undoing, changes which ground has been searched, and for what."""
        if self.plan:
            self.stop()

    def _begin(self, found: Survey | DrawnAudit) -> None:
        if isinstance(found, Survey):
            self.audit = None
            self._take(found)
            return
        try:
            if "fid" not in found.row:
                with self.review.change("audit") as tables:
                    add_audit(tables, found.row, found.cells)
        except Refusal as error:
            self.failed.emit(str(error))
        else:
            self.audit = Audit(self.review, found)
            self._take(Survey(found.request.parts[0], found.request.classes, self.audit.cells, found.checked_for))

    def _take(self, found: Survey) -> None:
        self.plan = found.plan
        self.classes = found.classes
        self.cells = found.cells
        self._checked_for = found.checked_for
        self._count_checked()
        self._bounds = [cell.boundingBox() for cell in self.cells]
        self._go_to_unchecked(0)

    def _go_to_unchecked(self, start: int) -> None:
        positions = chain(range(start, len(self.cells)), range(start))
        self.go(next((position for position in positions if position not in self.checked), None))

    def _meeting(self, bounds: QgsRectangle) -> list[int]:
        return [position for position, cell in enumerate(self._bounds) if cell.intersects(bounds)]

    def _count_checked(self) -> None:
        keys = set(map(class_key, self.classes))
        self.checked = {position for position, done in self._checked_for.items() if keys and keys <= done}

    def _follow(self, edits: list[Edit]) -> None:
        if self.audit:
            self.audit.follow(edits)
        if self.plan:
            areas = [row for table, *pair in edits if table == CHECKED_AREAS for row in pair if row]
            touched = QgsGeometry.collectGeometry([from_blob(row["geom"]) for row in areas]).boundingBox()
            with self.review.read() as tables:
                if not self.audit and any(map(self._may_change_classes, edits)):
                    self.classes = classes_seen(tables, self.plan)
                for position in self._meeting(touched) if areas else []:
                    self._checked_for[position] = checked_for(tables, self.cells[position])
            self._count_checked()
        self.counted.emit()

    def _may_change_classes(self, edit: Edit) -> bool:
        """Reading the classes anew takes a pass over every box, so it is spared where they must be the same."""
        if edit.table != DETECTIONS:
            return False
        if edit.after is None or edit.after["class"] not in self.classes:
            return True
        return edit.before is not None and edit.before["class"] != edit.after["class"]


def _rank(detection: Detection) -> tuple[float, int]:
    return -(detection.row["score"] or 0), detection.fid
