"""Keeping a review's boxes in memory, as they are on disk."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from threading import Event

import numpy as np
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.background import BackgroundJob
from aqe_plugin.review.core.boxes import Array, Boxes, ClassLabels, boxes_from
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import columns
from aqe_plugin.review.store.records import Detection, Edit

# A decision that is made while the boxes are being read waits for so many at most.
_BOXES_A_READ = 4000
_TABLES = (DETECTIONS, CANDIDATES)


class BoxIndex(QObject):
    """`boxes` is None while they are being read: at first, and after a bulk change."""

    emptied = pyqtSignal()
    loaded = pyqtSignal()
    edited = pyqtSignal(object)  # the rows that differ
    failed = pyqtSignal(str)

    def __init__(self, review: Review) -> None:
        super().__init__()
        self.review = review
        self.boxes: Boxes | None = None
        self.classes = ClassLabels()
        self._touched: set[int] = set()
        self._background = BackgroundJob()
        self._background.finished.connect(self._take)
        self._background.failed.connect(self.failed)
        review.changed.connect(self._follow)
        review.reloaded.connect(self.load)
        self.load()

    def load(self) -> None:
        self._background.cancel()
        self.boxes = None
        self._touched = set()
        self.emptied.emit()
        self._background.start(partial(_read_all, self.review, self.classes))

    def retry(self) -> None:
        """Read the boxes if that has failed, as it does while another program has the file locked."""
        if self.boxes is None and not self._background.busy:
            self.load()

    def close(self) -> None:
        self._background.cancel()

    def set_columns(self, **columns: Array) -> None:
        """Replace columns that were worked out from earlier boxes, to which some may have been added since."""
        if boxes := self.boxes:
            whole = {name: np.append(new, getattr(boxes, name)[len(new) :]) for name, new in columns.items()}
            self.boxes = replace(boxes, **whole)

    def confidence_of(self, detection: Detection) -> float | None:
        """Return a box's confidence as it has been learnt, which the file may not yet hold."""
        if self.boxes is None or detection.is_drawn:
            return None
        (row,) = self.boxes.rows_of(np.array([detection.fid]))
        return None if row < 0 else float(self.boxes.confidences[row])

    def _take(self, boxes: Boxes) -> None:
        self.boxes = boxes
        if self._read_touched() is not None:
            self.loaded.emit()

    def _follow(self, edits: list[Edit]) -> None:
        self._touched.update(edit.row["fid"] for edit in edits if edit.table in _TABLES)
        if (rows := self._read_touched()) is None:
            self.retry()
        else:
            self.edited.emit(rows)

    def _read_touched(self) -> Array | None:
        if self.boxes is None:
            return None
        fids = np.array(sorted(self._touched), np.int64)
        try:
            with self.review.read() as tables:
                first_classes = columns.first_classes(tables)
                found = {table: columns.read_some(tables, table, fids) for table in _TABLES}
        except Refusal:
            self.load()
            return None
        self._touched = set()
        parts = [boxes_from(self.review, self.classes, table, found[table], first_classes) for table in _TABLES]
        self.boxes = self.boxes.updated(fids, Boxes.joined(parts))
        rows = self.boxes.rows_of(fids)
        return rows[rows >= 0]


def _read_all(review: Review, classes: ClassLabels, stop: Event) -> Boxes:
    with review.read_in_turn() as tables:
        first_classes = columns.first_classes(tables)
    parts = []
    for table in _TABLES:
        last_fid = -1
        while True:
            with review.read_in_turn() as tables:
                found = columns.read_after(tables, table, last_fid, _BOXES_A_READ)
            parts.append(boxes_from(review, classes, table, found, first_classes))
            if len(found["fid"]) < _BOXES_A_READ or stop.is_set():
                break
            last_fid = int(found["fid"][-1])
    return Boxes.joined(parts)
