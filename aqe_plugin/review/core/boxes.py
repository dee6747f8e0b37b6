"""A review's detections and candidates as arrays, from which the queue and the learner work."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.confidence import confidence
from aqe_plugin.aqe_contract.learning import NO_CLASS
from aqe_plugin.aqe_contract.schema import ADDED, CANDIDATES, DROPPED, EXAMPLE_STATUSES, KEPT, REJECTED, UNREVIEWED
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.columns import Columns
from aqe_plugin.shapes import Area

Array = Any

GONE = "gone"
STATES = (GONE, UNREVIEWED, KEPT, DROPPED, REJECTED, *EXAMPLE_STATUSES)
"""A box's status or, for an unreviewed one, any automatic decision. One that is deleted keeps its row, as GONE."""
_LEARNT = ("confidences", "suggestions", "suggestion_chances")


class ClassLabels:
    """A number for each class, however it is spelt."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._labels: dict[str, int] = {}

    def add(self, name: str) -> int:
        if class_key(name) not in self._labels:
            self._labels[class_key(name)] = len(self.names)
            self.names.append(name)
        return self.find(name)

    def find(self, name: str) -> int:
        return self._labels.get(class_key(name), NO_CLASS)


@dataclass(frozen=True, eq=False)
class Boxes:
    """It is never changed, so any thread may read it. A box has the same row in every later one."""

    fids: Array
    is_candidate: Array
    states: Array
    labels: Array
    first_labels: Array
    runs: Array
    corners: Array
    centres: Array
    keys: Array
    """Alike only for the same corners on the same imagery."""
    sides: Array
    lengths_m: Array
    scores: Array
    sigmas_deg: Array
    """NaN for a box that is round or drawn."""
    turned_chances: Array
    priors: Array
    stored_confidences: Array
    confidences: Array
    suggestions: Array
    suggestion_chances: Array
    by_fid: Array = None
    """The rows in the order of their fids, which `joined` works out."""

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        """Of boxes with one fid, as a read-only review of format 1 has, only the first is taken."""
        boxes = cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in _COLUMNS))
        _, by_fid = np.unique(boxes.fids, return_index=True)
        return replace(boxes, by_fid=by_fid) if len(by_fid) == len(boxes.fids) else cls.joined([boxes.taken(by_fid)])

    def taken(self, rows: Array) -> Boxes:
        return Boxes(*(getattr(self, name)[rows] for name in _COLUMNS))

    def are(self, *states: str) -> Array:
        is_one = np.zeros(len(self.states), bool)
        for state in states:
            is_one |= self.states == STATES.index(state)
        return is_one

    @cached_property
    def is_open(self) -> Array:
        """Whether the analyst has yet to decide on each box."""
        return self.are(UNREVIEWED, KEPT, DROPPED)

    def rows_of(self, fids: Array) -> Array:
        """Return each box's row, or -1."""
        if not len(self.fids):
            return np.full(len(fids), -1)
        rows = self.by_fid[np.searchsorted(self.fids, fids, sorter=self.by_fid) % len(self.fids)]
        return np.where(self.fids[rows] == fids, rows, -1)

    def centred_in(self, area: Area, rows: Array) -> Array:
        """Return those of the rows that belong to an area."""
        bounds = area.geometry.boundingBox()
        x, y = self.centres[rows].T
        is_near = (x >= bounds.xMinimum()) & (x <= bounds.xMaximum())
        is_near &= (y >= bounds.yMinimum()) & (y <= bounds.yMaximum())
        return rows[is_near][np.fromiter(map(area.contains, x[is_near].tolist(), y[is_near].tolist()), bool)]

    def updated(self, fids: Array, fresh: Boxes) -> Boxes:
        """Return these boxes once those of `fids` have become `fresh`, or gone. What was learnt of them stays."""
        rows = self.rows_of(fresh.fids)
        is_old = rows >= 0
        changed = {"states": self.states.copy()}
        touched = self.rows_of(fids)
        changed["states"][touched[touched >= 0]] = STATES.index(GONE)
        for name in set(_COLUMNS) - set(_LEARNT):
            column = changed.get(name, getattr(self, name))
            values = getattr(fresh, name)[is_old]
            # Most columns are as they were, and copying them all would hold up the next box.
            if column[rows[is_old]].tobytes() != values.tobytes():
                changed[name] = column.copy()
                changed[name][rows[is_old]] = values
        boxes = replace(self, **changed)
        return boxes if is_old.all() else Boxes.joined([boxes, fresh.taken(~is_old)])


_COLUMNS = [field.name for field in fields(Boxes) if field.name != "by_fid"]


def boxes_from(
    review: Review, classes: ClassLabels, table: str, columns: Columns, first_classes: Mapping[int, str]
) -> Boxes:
    fids = columns["fid"]
    corners = columns["corners"]
    label_of = {name: classes.add(review.spelling(name or "")) for name in dict.fromkeys(columns["class"])}
    labels = np.array([label_of[name] for name in columns["class"]], np.int32)
    states = _states(zip(columns["status"], columns["auto_decision"]))
    states[np.isnan(corners).any((1, 2))] = STATES.index(GONE)
    first_labels = labels.copy()
    for row in np.flatnonzero(np.isin(fids, list(first_classes)) & (states != STATES.index(UNREVIEWED))):
        first_labels[row] = classes.add(review.spelling(first_classes[fids[row]]))

    runs = np.where(np.isin(columns["run"], list(review.runs)), columns["run"], max(review.runs)).astype(np.int32)
    sigmas_deg = columns["angle_sigma_deg"].copy()
    turned_chances = np.zeros(len(fids), np.float32)
    priors = np.zeros(len(fids), np.float32)
    seeds = np.zeros(len(fids), np.uint64)
    for number, label in set(zip(runs.tolist(), labels.tolist())):
        run = review.runs[number]
        name = classes.names[label]
        own = (runs == number) & (labels == label)
        if review.is_round(name):
            sigmas_deg[own] = np.nan
        turned_chances[own] = run.error_share(sigmas_deg[own])
        priors[own] = np.nan_to_num(confidence(columns["score"][own].clip(0, 1), *run.scaling_of(name)), nan=0.5)
        seeds[own] = run.imagery_key

    # Without a CRS a box has no measures, and its corners are in pixels.
    spans = np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)
    measures = np.column_stack([columns["length_m"], columns["width_m"]])
    sides = np.where(np.isnan(measures).any(1)[:, None], -np.sort(-spans), measures).astype(np.float32)
    stored = columns["confidence"].astype(np.float32)
    return Boxes(
        fids=fids,
        is_candidate=np.full(len(fids), table == CANDIDATES),
        states=states,
        labels=labels,
        first_labels=first_labels,
        runs=runs,
        corners=corners,
        centres=(corners.min(1) + corners.max(1)) / 2,
        keys=_hashes(seeds, corners),
        sides=-np.sort(-sides),
        lengths_m=sides[:, 0].copy(),
        scores=columns["score"].astype(np.float32),
        sigmas_deg=sigmas_deg.astype(np.float32),
        turned_chances=turned_chances,
        priors=priors,
        stored_confidences=stored,
        confidences=np.where(np.isnan(stored), priors, stored.clip(0, 1)),
        suggestions=np.full(len(fids), NO_CLASS, np.int32),
        suggestion_chances=np.zeros(len(fids), np.float32),
    )


def _states(pairs: Iterable[tuple[str | None, str | None]]) -> Array:
    """A box that was drawn without the plugin has no status."""
    codes = {status: STATES.index(status) for status in (REJECTED, *EXAMPLE_STATUSES)}
    open_codes = {KEPT: STATES.index(KEPT), DROPPED: STATES.index(DROPPED)}
    unreviewed = STATES.index(UNREVIEWED)
    added = STATES.index(ADDED)
    states = [
        open_codes.get(decision or "", unreviewed) if status == UNREVIEWED else codes.get(status or "", added)
        for status, decision in pairs
    ]
    return np.array(states, np.int8)


def _hashes(seeds: Array, corners: Array) -> Array:
    """Mix in the bits of each coordinate, by multiplying with the golden ratio's and folding."""
    hashes = seeds
    for bits in corners.reshape(-1, 8).view(np.uint64).T:
        hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes
