"""Fitting what a card says about a model's own errors to held-out data."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from aqe_engine.geometry.boxes import Array
from aqe_engine.models.card import Card, ObjectClass
from aqe_training.evaluation.figures import (
    GROSS_ERROR_DEG,
    ONE_SIGMA,
    Evaluation,
    angle_errors_deg,
    is_front_right,
    with_fronts,
)
from aqe_training.evaluation.matching import HIT, IGNORED
from aqe_training.evaluation.search import SCORE_FLOOR

MIN_HITS = 100
_TRUTH = "at30"  # a box on a real object is no false box, even if it fits too loosely for AP
_F1_SLACK = 0.005  # of equally good cuts the lowest is best, as a false box is mended sooner than a missed one
_CUT_LIMITS = (0.2, 0.5)
_SURE_FRONTS = (0.8, 0.85, 0.9, 0.92, 0.94, 0.96, 0.98, 0.99)
_HEADINGS_RIGHT = 0.975
_MIN_GROSS_ERRORS = 10
_BOXES_A_BIN = 50
_SQUARISH = 2.0
_LEAST_FITTED_SCORE = 0.25  # the weaker boxes are so many that they would bend the fit where it matters
_COMMON_PENALTY = 0.01
_CLASS_PENALTY = 10.0  # as much as some fifty boxes
_NEWTON_STEPS = 12
_MAX_QUARTER_TURNS = 0.1  # the share of long axes that may be the label's short one


class _Pool(NamedTuple):
    first: float
    last: float
    events: int
    boxes: int


def calibrated(card: Card, evaluation: Evaluation) -> Card:
    """Return `card` with the scores and calibration that `evaluation` shows. What it is too small to show is kept."""
    card, evaluation = _with_best_cut(card, evaluation)
    hits = evaluation.angled[evaluation.angled["at50"] == HIT]
    scale = card.sigma_scale
    if len(hits) >= MIN_HITS and np.isfinite(hits["sigma_rad"]).all():
        in_sigmas = np.radians(angle_errors_deg(hits)) / hits["sigma_rad"]
        scale = round(evaluation.card.sigma_scale * float(np.quantile(in_sigmas, ONE_SIGMA)), 4) or scale
    outcomes = evaluation.outcomes.copy()
    outcomes["sigma_rad"] *= scale / evaluation.card.sigma_scale
    card = replace(card, sure_front=_sure_front(evaluation.shown) or card.sure_front)
    rescaled = dataclasses.replace(evaluation, card=card, outcomes=outcomes)
    # The old curve's σ is in the old scale.
    kept_curve = tuple((round(sigma * scale / card.sigma_scale, 3), share) for sigma, share in card.error_curve)
    return replace(
        card,
        classes=_with_confidence(card.classes, evaluation),
        sigma_scale=scale,
        error_curve=_error_curve(rescaled.angled) or kept_curve,
        near_square_ratio=_near_square_ratio(hits) or card.near_square_ratio,
        scores=rescaled.scores() or card.scores,
    )


def _with_best_cut(card: Card, evaluation: Evaluation) -> tuple[Card, Evaluation]:
    """Set a second look's `power` so that the evaluation's minimum score gives the best F1, and rescore with it."""
    outcomes = evaluation.outcomes
    counted = outcomes[outcomes[_TRUTH] != IGNORED]
    hits = np.cumsum(counted[_TRUTH] == HIT)
    if not card.second_look or hits.max(initial=0) < MIN_HITS:
        return card, evaluation
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + len(evaluation.targets))
    best_cut = np.clip(counted["score"][f1 >= f1.max() - _F1_SLACK].min(), *_CUT_LIMITS)
    power = round(math.log(evaluation.min_score) / math.log(best_cut), 2)
    outcomes = outcomes.copy()
    outcomes["score"] **= power
    card = replace(card, second_look=replace(card.second_look, power=card.second_look.power * power))
    return card, dataclasses.replace(evaluation, outcomes=outcomes[outcomes["score"] >= SCORE_FLOOR])


def _sure_front(shown: Array) -> float | None:
    """Return the least chance from which the headings of every class are nearly all right."""
    hits = with_fronts(shown)
    if len(hits) < MIN_HITS:
        return None
    is_right = is_front_right(hits)
    for chance in _SURE_FRONTS:
        is_given = hits["front"] >= chance
        given = np.bincount(hits["label"], is_given)
        right = np.bincount(hits["label"], is_given & is_right)
        if (right >= _HEADINGS_RIGHT * given)[given >= MIN_HITS].all():
            return chance
    return _SURE_FRONTS[-1]


def _with_confidence(classes: tuple[ObjectClass, ...], evaluation: Evaluation) -> tuple[ObjectClass, ...]:
    """Fit Platt scaling to all classes at once. Each departs from the common fit only as far as its data shows."""
    outcomes = evaluation.outcomes
    outcomes = outcomes[(outcomes[_TRUTH] != IGNORED) & (outcomes["score"] >= _LEAST_FITTED_SCORE)]
    is_hit = outcomes[_TRUTH] == HIT
    if min(is_hit.sum(), (~is_hit).sum()) < MIN_HITS:
        return classes
    scores = outcomes["score"].astype(float).clip(max=0.999)
    common = np.column_stack([np.log(scores / (1 - scores)), np.ones(len(scores))])
    own = np.eye(len(classes))[outcomes["label"], :, None] * common[:, None]
    design = np.hstack([common, own.reshape(len(scores), -1)])
    penalty = np.diag([_COMMON_PENALTY] * 2 + [_CLASS_PENALTY] * (design.shape[1] - 2))
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        chances = 1 / (1 + np.exp(-design @ weights))
        curvature = design.T @ (design * (chances * (1 - chances))[:, None]) + penalty
        weights -= np.linalg.solve(curvature, design.T @ (chances - is_hit) + penalty @ weights)
    fitted = (weights[:2] + weights[2:].reshape(-1, 2)).round(3).tolist()
    return tuple(
        replace(each, confidence=(slope, offset)) if slope > 0 else each
        for each, (slope, offset) in zip(classes, fitted, strict=True)
    )


def _error_curve(shown: Array) -> tuple[tuple[float, float], ...]:
    """False boxes stay in, as a reviewer cannot tell them apart beforehand; they are no angle errors."""
    is_gross = angle_errors_deg(shown) > GROSS_ERROR_DEG
    if len(shown) < MIN_HITS or is_gross.sum() < _MIN_GROSS_ERRORS or np.isnan(shown["sigma_rad"]).any():
        return ()
    sigmas_deg, shares = _rising_fit(np.degrees(shown["sigma_rad"].astype(float)), is_gross)
    return tuple(dict(zip(sigmas_deg.round(3).tolist(), shares.round(5).tolist(), strict=True)).items())


def _near_square_ratio(hits: Array) -> float | None:
    ratios = hits["box"][:, 2:4].max(1) / hits["box"][:, 2:4].min(1)
    hits = hits[ratios < _SQUARISH]
    ratios = ratios[ratios < _SQUARISH]
    if len(hits) < MIN_HITS:
        return None
    is_turned = np.cos(2 * (_long_axis(hits["box"]) - _long_axis(hits["truth"]))) < 0
    negated_ratios, shares = _rising_fit(-ratios, is_turned)
    if not shares[0] <= _MAX_QUARTER_TURNS < shares[-1]:
        return None
    return round(-float(np.interp(_MAX_QUARTER_TURNS, shares, negated_ratios)), 2)


def _long_axis(boxes: Array) -> Array:
    return boxes[:, 4] + (boxes[:, 2] < boxes[:, 3]) * np.pi / 2


def _rising_fit(values: Array, happened: Array) -> tuple[Array, Array]:
    """Return points of a curve, never falling, of how often something happens, by pooling adjacent violators."""
    pools: list[_Pool] = []
    for members in np.array_split(np.argsort(values), len(values) // _BOXES_A_BIN):
        centre = float(values[members].mean())
        pool = _Pool(centre, centre, int(happened[members].sum()), len(members))
        while pools and pools[-1].events / pools[-1].boxes >= pool.events / pool.boxes:
            before = pools.pop()
            pool = _Pool(before.first, pool.last, before.events + pool.events, before.boxes + pool.boxes)
        pools.append(pool)
    points = {value: pool.events / pool.boxes for pool in pools for value in (pool.first, pool.last)}
    return np.array(list(points)), np.array(list(points.values()))
