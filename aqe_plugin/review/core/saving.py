"""Writing the learnt confidences to the review: bit by bit in the analyst's pauses, or all at once when needed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.boxes import Array, Boxes
from aqe_plugin.review.core.learning import Learning
from aqe_plugin.review.store.columns import set_confidences
from aqe_plugin.review.store.tables import Tables

_PAUSE_MS = 1000
_BETWEEN_WRITES_MS = 30
# A key that is pressed during a write waits for so many boxes at most.
_BOXES_A_WRITE = 4000


class ConfidenceSaver(QObject):
    """Confidences follow from the decisions, so they are no step of the history, and a crash loses nothing."""

    about_to_save = pyqtSignal()
    saved = pyqtSignal()

    def __init__(self, learning: Learning) -> None:
        super().__init__()
        self.is_map_drawing: Callable[[], bool] = lambda: False
        self._learning = learning
        self._index = learning.index
        self._review = learning.index.review
        self._timer = QTimer(self, singleShot=True, timeout=self._save_some)
        learning.updated.connect(self._wait_for_pause)

    @property
    def busy(self) -> bool:
        return self._learning.busy or (self._timer.isActive() and bool(len(self._unsaved())))

    def save(self) -> None:
        """Return once the file holds all that the decisions so far teach."""
        self._learning.catch_up()
        boxes = self._index.boxes
        if boxes and not self._review.is_waiting and len(rows := self._unsaved()):
            self._review.write_at_length("saving of confidences", partial(_write, boxes, rows))
            self._note_saved(boxes, rows)
            self.saved.emit()

    def close(self) -> None:
        self._learning.catch_up()
        self._timer.stop()
        # If the file is gone or locked, they are learnt again when it is next opened.
        with suppress(Refusal):
            self._write_now(self._unsaved())

    def _wait_for_pause(self) -> None:
        self._timer.start(_PAUSE_MS)

    def _unsaved(self) -> Array:
        boxes = self._index.boxes
        evidence = self._learning.evidence
        if boxes is None or evidence is None or not self._review.is_writable:
            return np.zeros(0, int)
        differs = boxes.is_open & (boxes.confidences != boxes.stored_confidences)
        return np.flatnonzero(differs[: len(evidence.labels)] & (evidence.labels >= 0))

    def _save_some(self) -> None:
        rows = self._unsaved()
        if not len(rows):
            return
        if self._learning.busy or self._review.is_waiting or self._review.has_unsaved_edits() or self.is_map_drawing():
            self._wait_for_pause()
            return
        try:
            self._write_now(rows[:_BOXES_A_WRITE])
        except Refusal:
            self._timer.start(5 * _PAUSE_MS)  # such as while a count is reading the file
            return
        if len(rows) > _BOXES_A_WRITE:
            self._timer.start(_BETWEEN_WRITES_MS)
        else:
            self.saved.emit()

    def _write_now(self, rows: Array) -> None:
        if (boxes := self._index.boxes) and len(rows):
            self.about_to_save.emit()
            with self._review.write() as tables:
                _write(boxes, rows, tables)
            self._note_saved(boxes, rows)

    def _note_saved(self, boxes: Boxes, rows: Array) -> None:
        stored = boxes.stored_confidences.copy()
        stored[rows] = boxes.confidences[rows]
        self._index.set_columns(stored_confidences=stored)


def _write(boxes: Boxes, rows: Array, tables: Tables) -> None:
    for table, own in ((DETECTIONS, rows[~boxes.is_candidate[rows]]), (CANDIDATES, rows[boxes.is_candidate[rows]])):
        values = boxes.confidences[own].astype(float).round(4)
        set_confidences(tables, table, zip(values.tolist(), boxes.fids[own].tolist()))
