"""Live confidence: after each decision, the undecided boxes learn from it, off the window's thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
from qgis.PyQt.QtCore import QObject, pyqtSignal

from aqe_plugin.aqe_contract.feature_cache import REQUEST
from aqe_plugin.aqe_contract.learning import NO_CLASS, Evidence, predict
from aqe_plugin.aqe_contract.mistakes import mistake_chances
from aqe_plugin.aqe_contract.schema import CHECKED_AREAS
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.background import BackgroundJob
from aqe_plugin.review.core.boxes import GONE, Array, Boxes
from aqe_plugin.review.core.embeddings import Embeddings
from aqe_plugin.review.core.index import BoxIndex
from aqe_plugin.review.core.outcomes import CheckedGround, outcomes_of
from aqe_plugin.review.store.records import Edit

# A score is stored rounded, so its confidence comes out a little different. That is no reason to write to a review.
_SAME_CONFIDENCE = 0.001


class Update(NamedTuple):
    evidence: Evidence
    confidences: Array
    suggestions: Array
    suggestion_chances: Array
    undescribed: Array
    """The rows whose features are not in the cache."""


class Learning(QObject):
    """It learns once it has begun, from the boxes whose features are in `folder`, and asks for the others'."""

    updated = pyqtSignal()
    features_wanted = pyqtSignal(object)  # an array of REQUEST
    failed = pyqtSignal(str)

    def __init__(self, index: BoxIndex, folder: Path) -> None:
        super().__init__()
        self.index = index
        self.evidence: Evidence | None = None
        self._folder = folder
        self._has_begun = False
        self._learner = _Learner(index, folder)
        self._asked_keys: Array | None = None
        self._are_areas_stale = True
        self._background = BackgroundJob()
        self._background.finished.connect(self._take)
        self._background.failed.connect(self.failed)
        index.emptied.connect(self._forget)
        index.loaded.connect(self.update)
        index.review.changed.connect(self._follow)

    @property
    def busy(self) -> bool:
        return self._background.busy

    @property
    def has_features(self) -> bool:
        return self.evidence is not None and bool((self.evidence.labels != NO_CLASS).any())

    def begin(self) -> None:
        self._has_begun = True
        self.update()

    def update(self) -> None:
        if self._has_begun and self.index.boxes:
            self._background.start_next(self._prepare)

    def catch_up(self) -> None:
        """Return once every decision so far has been learnt from."""
        self._background.finish()

    def close(self) -> None:
        self._has_begun = False
        self._background.cancel()

    def _forget(self) -> None:
        self._background.cancel()
        self._learner = _Learner(self.index, self._folder)
        self._are_areas_stale = True
        self.evidence = None

    def _follow(self, edits: list[Edit]) -> None:
        self._are_areas_stale |= any(edit.table == CHECKED_AREAS for edit in edits)
        self.update()

    def _prepare(self) -> Callable[[Event], tuple[Update, Array]]:
        if self.index.boxes is None:
            raise RuntimeError("Learning is cancelled whenever the boxes are read again.")
        self._learner.are_areas_stale |= self._are_areas_stale
        self._are_areas_stale = False
        return partial(self._work, self._learner, self.index.boxes, self._asked_keys)

    @staticmethod
    def _work(learner: _Learner, boxes: Boxes, asked_keys: Array | None, stop: Event) -> tuple[Update, Array]:
        update = learner.update(boxes, stop)
        if asked_keys is None:
            # Only the engine can tell whether the cached features are still its own, so it is asked for all.
            rows = np.flatnonzero(~boxes.are(GONE))
        else:
            rows = update.undescribed[~np.isin(boxes.keys[update.undescribed], asked_keys)]
        return update, _request(boxes, rows)

    def _take(self, result: tuple[Update, Array]) -> None:
        update, request = result
        self.evidence = update.evidence
        self.index.set_columns(
            confidences=update.confidences, suggestions=update.suggestions, suggestion_chances=update.suggestion_chances
        )
        self.updated.emit()
        if len(request):
            earlier = [] if self._asked_keys is None else [self._asked_keys]
            self._asked_keys = np.concatenate([*earlier, request["key"]])
            self.features_wanted.emit(request)


class _Learner:
    """The work of the other thread, and what it remembers so as to learn again only the classes that changed."""

    def __init__(self, index: BoxIndex, folder: Path) -> None:
        self.are_areas_stale = True
        self._review = index.review
        self._classes = index.classes
        self._embeddings = Embeddings(folder)
        self._checked = CheckedGround()
        self._last: Update | None = None
        self._was_ruled_out = np.zeros(0, bool)

    def update(self, boxes: Boxes, stop: Event) -> Update:
        if self.are_areas_stale:
            self._checked.read(self._review)
            self.are_areas_stale = False
        try:
            renewed = self._embeddings.update(boxes.keys, stop)
        except OSError as error:
            raise Refusal(f"The cache of features cannot be read ({error}), so nothing is being learnt.") from error
        outcomes, is_ruled_out = outcomes_of(boxes, self._checked.holds(boxes, self._classes))
        exists = ~boxes.are(GONE)
        takes_part = exists & self._embeddings.is_described
        labels, first_labels = (np.where(takes_part, each, NO_CLASS) for each in (boxes.labels, boxes.first_labels))
        evidence = Evidence(self._embeddings.values, boxes.sides, boxes.priors, labels, first_labels, outcomes)

        confidences = boxes.confidences.copy()
        suggestions = boxes.suggestions.copy()
        suggestion_chances = boxes.suggestion_chances.copy()
        for label in self._changed_classes(evidence, is_ruled_out, renewed):
            if stop.is_set():
                break
            rows, learnt, suggestions_there, chances_there = predict(evidence, label)
            stored = boxes.stored_confidences[rows]
            confidences[rows] = np.where(np.abs(learnt - stored) <= _SAME_CONFIDENCE, stored, learnt.round(4))
            suggestions[rows] = suggestions_there
            suggestion_chances[rows] = chances_there
        confidences[is_ruled_out & takes_part] = 0
        suggestions[is_ruled_out] = NO_CLASS

        undescribed = np.flatnonzero(exists & (self._embeddings.keys != boxes.keys))
        self._last = Update(evidence, confidences, suggestions, suggestion_chances, undescribed)
        self._was_ruled_out = is_ruled_out
        return self._last

    def _changed_classes(self, evidence: Evidence, is_ruled_out: Array, renewed: Array) -> list[int]:
        is_changed = np.ones(len(evidence.labels), bool)
        labels = []
        if self._last:
            old = self._last.evidence
            count = len(old.labels)
            is_changed[:count] = (old.labels != evidence.labels[:count]) | (self._was_ruled_out != is_ruled_out[:count])
            is_changed[:count] |= np.nan_to_num(old.outcomes, nan=-1) != np.nan_to_num(
                evidence.outcomes[:count], nan=-1
            )
            labels = [old.labels[is_changed[:count]], old.first_labels[is_changed[:count]]]
        is_changed[renewed] = True
        labels += [evidence.labels[is_changed], evidence.first_labels[is_changed]]
        return [label for label in np.unique(np.concatenate(labels)).tolist() if label != NO_CLASS]


def _request(boxes: Boxes, rows: Array) -> Array:
    """The decided boxes come first, and then those at the head of the queue."""
    urgency = np.where(boxes.is_open[rows], mistake_chances(boxes.confidences[rows], boxes.turned_chances[rows]), 2)
    rows = rows[np.argsort(-urgency, kind="stable")]
    request = np.empty(len(rows), REQUEST)
    request["key"] = boxes.keys[rows]
    request["run"] = boxes.runs[rows]
    request["corners"] = boxes.corners[rows]
    return request
