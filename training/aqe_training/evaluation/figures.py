"""From matched detections to AP, precision, recall and angle figures. All shares are in percent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from aqe_contract.classes import class_key
from aqe_engine.geometry.boxes import THETA, Array, frame_difference
from aqe_engine.models.card import Card
from aqe_engine.options import MIN_SCORE
from aqe_training.evaluation.matching import HIT, IGNORED, OUTCOME, TARGET, match
from aqe_training.labels.vocabulary import Vocabulary
from aqe_training.sample import Sample

GROSS_ERROR_DEG = 10
ONE_SIGMA = 0.6827  # the share of a Gaussian within it
_MIN_HITS = 10  # for angle figures to mean anything


class ClassFigures(NamedTuple):
    """`ap50` and `ap75` are VOC07's 11-point form. The figures from `precision` on are of shown boxes, at IoU 0.5."""

    labels: int
    ap50: float
    ap75: float
    ap50_all_point: float
    ap75_all_point: float
    precision: float
    recall: float
    f1: float
    median_angle_error_deg: float | None
    within_1_sigma_pct: float | None
    front_right_pct: float | None = None
    heading_given_pct: float | None = None
    heading_right_pct: float | None = None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`label` in the arrays indexes `classes`: the card's, and then those that only the labels have."""

    card: Card
    samples: Sequence[Sample]
    classes: tuple[str, ...]
    outcomes: Array  # of OUTCOME, best score first
    targets: Array  # of TARGET
    min_score: float

    @cached_property
    def per_class(self) -> dict[str, ClassFigures]:
        """Figures for each class that has a label that counts. One that the model does not know scores 0."""
        return {self.classes[label]: self._figures(label) for label in np.unique(self.targets["label"])}

    @cached_property
    def shown(self) -> Array:
        """The outcomes that a user would see."""
        return self.outcomes[self.outcomes["score"] >= self.min_score]

    @cached_property
    def angled(self) -> Array:
        """The shown outcomes, true or false, of classes that have an angle."""
        has_angle = np.array([not each.round for each in self.card.classes])
        labels = self.shown["label"]
        return self.shown[has_angle[labels]]

    def curve(self, name: str, field: str = "at50") -> tuple[Array, Array]:
        """Return a class's recall and the best precision at that recall or more, from 0 to 1, at each hit."""
        label = self.classes.index(name)
        verdicts = self.outcomes[field][self.outcomes["label"] == label]
        ranks = np.flatnonzero(verdicts[verdicts != IGNORED] == HIT) + 1
        hits = np.arange(1, len(ranks) + 1)
        return hits / (self.targets["label"] == label).sum(), np.maximum.accumulate((hits / ranks)[::-1])[::-1]

    def scores(self) -> dict[str, float]:
        """Return the overall figures by name, less those that there is too little data for."""
        if not self.per_class:
            return {}
        means = np.mean([figures[1:5] for figures in self.per_class.values()], axis=0)
        scores = {
            **dict(zip(("mAP50", "mAP75", "mAP50_all_point", "mAP75_all_point"), means, strict=True)),
            **_at_threshold(self.shown, len(self.targets)),
            **_angle_figures(self.angled),
            **_front_figures(self.shown, self.card.sure_front),
        }
        return {name: round(float(value), 2) for name, value in scores.items()}

    def _figures(self, label: int) -> ClassFigures:
        labels = int((self.targets["label"] == label).sum())
        curves = [self.curve(self.classes[label], field) for field in ("at50", "at75")]
        ap50, ap75 = (
            100 * float(np.mean([precision[recall >= step / 10].max(initial=0) for step in range(11)]))
            for recall, precision in curves
        )
        all50, all75 = (100 * float(precision.sum()) / labels for _, precision in curves)
        angles = _angle_figures(self.angled[self.angled["label"] == label])
        error_deg = angles.get("median_angle_error_deg")
        within_pct = angles.get("within_1_sigma_pct")
        shown = self.shown[self.shown["label"] == label]
        precision, recall, f1 = _at_threshold(shown, labels).values()
        fronts = _front_figures(shown, self.card.sure_front)
        return ClassFigures(labels, ap50, ap75, all50, all75, precision, recall, f1, error_deg, within_pct, **fronts)


def score(
    samples: Sequence[Sample], detections: Sequence[Array], card: Card, min_score: float = MIN_SCORE
) -> Evaluation:
    """Score one array of DETECTION for each sample, in that sample's pixels and labelled by the card's classes."""
    classes = Vocabulary([*card.names, *sorted({name for each in samples for name in each.names.tolist()})]).classes
    labels = {class_key(name): label for label, name in enumerate(classes)}
    all_outcomes = [np.zeros(0, OUTCOME)]
    all_targets = [np.zeros(0, TARGET)]
    for index, (sample, found) in enumerate(zip(samples, detections, strict=True)):
        outcomes, targets = match(sample, found, labels)
        outcomes["sample"] = targets["sample"] = index
        all_outcomes.append(outcomes)
        all_targets.append(targets)
    outcomes = np.concatenate(all_outcomes)
    best_first = outcomes[np.argsort(-outcomes["score"], kind="stable")]
    return Evaluation(card, samples, classes, best_first, np.concatenate(all_targets), min_score)


def angle_errors_deg(outcomes: Array) -> Array:
    """Return the turn between each hit's rectangle and its label's, from 0 to 45, and 0 for the other outcomes."""
    turn = frame_difference(outcomes["box"][:, 4], outcomes["truth"][:, 4])
    return np.where(outcomes["at50"] == HIT, np.degrees(np.abs(turn)), 0)


def _at_threshold(shown: Array, labels: int) -> dict[str, float]:
    hits = int((shown["at50"] == HIT).sum())
    counted = int((shown["at50"] != IGNORED).sum())
    return {
        "precision": 100 * hits / max(counted, 1),
        "recall": 100 * hits / labels,
        "f1": 200 * hits / (counted + labels),
    }


def with_fronts(outcomes: Array) -> Array:
    """Return the hits where both box and label have a front."""
    return outcomes[outcomes["truth_has_front"] & (outcomes["front"] > 0)]


def is_front_right(hits: Array) -> Array:
    """A front is right if it is the same one of the four sides."""
    boxes = hits["box"]
    truths = hits["truth"]
    turn = boxes[:, THETA] - truths[:, THETA]
    return np.cos(turn) > math.cos(math.pi / 4)


def _front_figures(shown: Array, sure_front: float) -> dict[str, float]:
    hits = with_fronts(shown)
    if not len(hits):
        return {}
    is_right = is_front_right(hits)
    is_given = hits["front"] >= sure_front
    shares = {"front_right_pct": is_right, "heading_given_pct": is_given, "heading_right_pct": is_right[is_given]}
    return {name: 100 * float(flags.mean()) for name, flags in shares.items() if len(flags)}


def _angle_figures(shown: Array) -> dict[str, float]:
    is_hit = shown["at50"] == HIT
    errors_deg = angle_errors_deg(shown)
    if is_hit.sum() < _MIN_HITS:
        return {}
    is_gross = errors_deg > GROSS_ERROR_DEG
    in_sigmas = (np.radians(errors_deg) / shown["sigma_rad"])[is_hit]
    figures = {
        "median_angle_error_deg": np.median(errors_deg[is_hit]),
        "gross_angle_errors_pct": 100 * is_gross[is_hit].mean(),
    }
    ranks = {"score": shown["score"]}
    if np.isfinite(shown["sigma_rad"]).all():
        figures |= {f"within_{count}_sigma_pct": 100 * (in_sigmas < count).mean() for count in (1, 2)}
        ranks["sigma"] = -shown["sigma_rad"]
    if is_gross.any():
        for order, rank in ranks.items():
            caught = is_gross[np.argsort(rank)[: len(shown) // 5]].sum()
            figures[f"gross_caught_in_worst_fifth_by_{order}_pct"] = 100 * caught / is_gross.sum()
    return {name: float(value) for name, value in figures.items()}
