"""Which boxes the queue holds, and in what order."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
from qgis.core import QgsGeometry

from aqe_plugin.aqe_contract.learning import NO_CLASS, Evidence, Likeness, evenly, half_square_distances
from aqe_plugin.aqe_contract.mistakes import mistake_chances, with_variety
from aqe_plugin.aqe_contract.schema import CANDIDATES, DROPPED, UNREVIEWED
from aqe_plugin.review.core.boxes import Array, Boxes, ClassLabels
from aqe_plugin.review.core.tally import Tally
from aqe_plugin.shapes import Area

MISTAKES = "mistakes"
ANGLE = "angle"
LEAST_SURE = "least sure"
SUREST = "surest"
VARIED = "varied"
SCORE = "score"
LONGEST = "longest"
SHORTEST = "shortest"
CLASS = "class"
SUGGESTED = "suggested"
SIMILAR = "similar"

_MOST_EXAMPLES = 200
_BOXES_A_STEP = 4096


class Order(NamedTuple):
    """A live order is renewed whenever something is learnt."""

    title: str
    is_live: bool = False
    has_candidates: bool = False


ORDERS = {
    MISTAKES: Order("Likely mistakes first", is_live=True, has_candidates=True),
    ANGLE: Order("Worst angle first"),
    LEAST_SURE: Order("Least sure first", is_live=True),
    SUREST: Order("Surest first", is_live=True, has_candidates=True),
    VARIED: Order("Surest of each kind first", is_live=True, has_candidates=True),
    SCORE: Order("Lowest score first"),
    LONGEST: Order("Longest first"),
    SHORTEST: Order("Shortest first"),
    CLASS: Order("By class"),
    SUGGESTED: Order("By suggested class", is_live=True, has_candidates=True),
    SIMILAR: Order("Most similar first", is_live=True, has_candidates=True),
}


@dataclass(frozen=True)
class Filter:
    """None means any. `status` may also be an automatic decision, or CANDIDATES for the unreviewed ones alone.

    `cut_deg` is the least σ when the order is by angle, and None there means the doubtful fifth.
    """

    order: str = MISTAKES
    class_name: str | None = None
    status: str | None = UNREVIEWED
    area_wkt: str | None = None
    cut_deg: float | None = None
    least_confidence: float | None = None
    most_confidence: float | None = None
    least_length_m: float | None = None
    most_length_m: float | None = None
    similar_to: tuple[int, ...] = ()

    @classmethod
    def from_json(cls, text: str) -> Filter:
        values = json.loads(text)
        # In a project of an earlier release, where the order by angle needed no choosing.
        if values.pop("by_score", False):
            values["order"] = SCORE
        elif "order" not in values and values.get("cut_deg") is not None:
            values["order"] = ANGLE
        return cls(**values | {"similar_to": ()})

    def to_json(self) -> str:
        return json.dumps(asdict(replace(self, order=MISTAKES, similar_to=()) if self.order == SIMILAR else self))

    def area(self) -> Area | None:
        return Area(QgsGeometry.fromWkt(self.area_wkt)) if self.area_wkt else None


class Listing(NamedTuple):
    is_in_area: Array
    cut_deg: float
    rows: Array
    suggestions: Array
    """Of all boxes, as they were when these were put in order."""


def list_boxes(boxes: Boxes, classes: ClassLabels, evidence: Evidence | None, wanted: Filter) -> Listing:
    is_in_area = np.full(len(boxes.fids), wanted.area_wkt is None)
    if area := wanted.area():
        is_in_area[boxes.centred_in(area, np.arange(len(boxes.fids)))] = True
    tally = Tally(boxes, classes, is_in_area)
    passes = tally.having(wanted.class_name, UNREVIEWED if wanted.status == CANDIDATES else wanted.status)
    if wanted.status == CANDIDATES:
        passes &= boxes.is_candidate
    elif wanted.status != DROPPED and not ORDERS[wanted.order].has_candidates:
        passes &= ~boxes.is_candidate
    passes &= _is_between(boxes.confidences, wanted.least_confidence, wanted.most_confidence)
    passes &= _is_between(boxes.lengths_m, wanted.least_length_m, wanted.most_length_m)

    cut_deg = 0.0
    if wanted.order == ANGLE:
        cut_deg = tally.doubtful_cut_deg(wanted.class_name) if wanted.cut_deg is None else wanted.cut_deg
        passes &= np.nan_to_num(boxes.sigmas_deg) >= cut_deg
    elif wanted.order == SUGGESTED:
        passes &= np.isin(boxes.labels, boxes.first_labels[boxes.labels != boxes.first_labels])
        passes &= ~boxes.is_candidate | (boxes.suggestions != NO_CLASS)
    rows = np.flatnonzero(passes)
    return Listing(is_in_area, cut_deg, in_order(boxes, classes, evidence, wanted, rows, rows[:0]), boxes.suggestions)


def in_order(
    boxes: Boxes, classes: ClassLabels, evidence: Evidence | None, wanted: Filter, rows: Array, ahead: Array
) -> Array:
    """Return rows in the order that is wanted, given those that the analyst will come to `ahead` of them."""
    rows = np.sort(rows)
    if wanted.order == MISTAKES:
        chances = mistake_chances(boxes.confidences[rows], boxes.turned_chances[rows])
        return _varied(boxes, evidence, rows, chances, ahead)
    if wanted.order == VARIED:
        return _varied(boxes, evidence, rows, boxes.confidences[rows], ahead)
    if wanted.order == SIMILAR:
        keys = [_unlikeness(evidence, rows, boxes.rows_of(np.array(wanted.similar_to)))]
    elif wanted.order == SUGGESTED:
        suggestions = boxes.suggestions[rows]
        keys = [-boxes.suggestion_chances[rows], suggestions, suggestions == NO_CLASS]
    elif wanted.order == CLASS:
        ranks = np.argsort(np.argsort([name.casefold() for name in classes.names]))
        keys = [boxes.confidences[rows], ranks[boxes.labels[rows]]]
    else:
        column, sign = {
            ANGLE: (boxes.sigmas_deg, -1),
            LEAST_SURE: (boxes.confidences, 1),
            SUREST: (boxes.confidences, -1),
            SCORE: (boxes.scores, 1),
            LONGEST: (boxes.lengths_m, -1),
            SHORTEST: (boxes.lengths_m, 1),
        }[wanted.order]
        keys = [sign * column[rows]]
    return rows[np.lexsort(keys)]


def _varied(boxes: Boxes, evidence: Evidence | None, rows: Array, chances: Array, ahead: Array) -> Array:
    """The greatest chances first, but not one kind over and over. Boxes that the analyst has decided come last."""
    is_open = boxes.is_open[rows]
    chances = chances * is_open
    order = np.argsort(np.where(is_open, -chances, 1), kind="stable")
    rows = rows[order]
    if evidence is None:
        return rows
    # A box that was drawn a moment ago is not in the evidence yet.
    is_known = rows < len(evidence.labels)
    known = with_variety(evidence, rows[is_known], chances[order][is_known], ahead[ahead < len(evidence.labels)])
    return np.concatenate([known, rows[~is_known]])


def _unlikeness(evidence: Evidence | None, rows: Array, examples: Array) -> Array:
    """Return how far each box is from the nearest example, whatever their classes."""
    distances = np.full(len(rows), np.inf)
    described = rows[:0] if evidence is None else np.flatnonzero(evidence.labels != NO_CLASS)
    examples = evenly(examples[np.isin(examples, described)], _MOST_EXAMPLES)
    if evidence is None or not len(examples):
        return distances
    likeness = Likeness(evidence, described)
    points = likeness.points(examples)
    places = np.flatnonzero(np.isin(rows, described))
    for some in np.split(places, range(_BOXES_A_STEP, len(places), _BOXES_A_STEP)):
        distances[some] = half_square_distances(likeness.points(rows[some]), points).min(1)
    return distances


def _is_between(values: Array, least: float | None, most: float | None) -> Array:
    return (values >= np.float32(least or 0)) & (values <= np.float32(np.inf if most is None else most))
