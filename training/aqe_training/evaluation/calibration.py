"""Fitting what a card says about a model's own errors to held-out data."""

import dataclasses
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from aqe_engine.geometry.boxes import Array
from aqe_engine.models.card import Card, ObjectClass
from aqe_training.evaluation.figures import GROSS_ERROR_DEG, ONE_SIGMA, Evaluation, angle_errors_deg
from aqe_training.evaluation.matching import HIT, IGNORED

MIN_HITS = 100
_MIN_GROSS_ERRORS = 10
_BOXES_A_BIN = 50
_SQUARISH = 2.0
_LEAST_FITTED_SCORE = 0.1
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
    hits = evaluation.angled[evaluation.angled["at50"] == HIT]
    scale = card.sigma_scale
    if len(hits) >= MIN_HITS and np.isfinite(hits["sigma_rad"]).all():
        in_sigmas = np.radians(angle_errors_deg(hits)) / hits["sigma_rad"]
        scale = round(evaluation.card.sigma_scale * float(np.quantile(in_sigmas, ONE_SIGMA)), 4) or scale
    outcomes = evaluation.outcomes.copy()
    outcomes["sigma_rad"] *= scale / evaluation.card.sigma_scale
    rescaled = dataclasses.replace(evaluation, outcomes=outcomes)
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


def _with_confidence(classes: tuple[ObjectClass, ...], evaluation: Evaluation) -> tuple[ObjectClass, ...]:
    """Fit Platt scaling to all classes at once. Each departs from the common fit only as far as its data shows."""
    outcomes = evaluation.outcomes
    outcomes = outcomes[(outcomes["at50"] != IGNORED) & (outcomes["score"] >= _LEAST_FITTED_SCORE)]
    is_hit = outcomes["at50"] == HIT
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
