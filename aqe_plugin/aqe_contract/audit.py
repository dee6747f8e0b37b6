"""The audit of a count: drawing cells at random, and the estimate and interval that checking them gives.

The review's expected count, box by box, is frozen when an audit begins. That is its baseline, and whatever bias
earlier decisions have is in it. Checked cells then measure the baseline's error, missed objects included.
docs/counting.md gives the method.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from .schema import REJECTED, UNREVIEWED

EXPECTED_SQL = f"CASE status WHEN '{REJECTED}' THEN 0.0 WHEN '{UNREVIEWED}' THEN coalesce(confidence, 1.0) ELSE 1.0 END"
"""How many objects a box stands for. One that was drawn without the plugin has no status."""

BASELINE = np.dtype([("x", "<f8"), ("y", "<f8"), ("label", "<u2"), ("expected", "<f4")])
"""A box's centre, its place in the audit's list of classes, and how many objects it stood for."""

CELL_PX = 250
"""Fills a laptop's map at about twice the size that the model saw."""
FEWEST_CELLS = 10
USUAL_CELLS = 30
MOST_CELLS = 500

_MISSED_BESIDE_A_BOX = 0.03
_DOUBT_POWER = 0.85  # between mistakes that are independent (0.5) and those that come together (1)
_BLIND_SHARE = 0.2  # of the draws, which go by area alone and so find what the model has no box for
# Missed objects come in rare clusters, which a few cells tend to pass by, so the interval reaches further up than down.
_UPWARD_STRETCH = 1.25
_CLUSTER_IN_COUNTS = 3  # the allowance is one more draw that puts the error at this many times the count
_CLUSTER_IN_CELLS = 1.25  # or at this many objects in every unchecked cell, if that is less
_Z = NormalDist().inv_cdf(0.975)


class Draw(NamedTuple):
    """Cells in the order in which to check them, and the chance that each had among those not drawn before it."""

    cells: np.ndarray
    chances: np.ndarray


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def draw_cells(areas: np.ndarray, cell_of_box: np.ndarray, expected: np.ndarray, random: np.random.Generator) -> Draw:
    """Draw without replacement from cells of these areas, favouring those in which the count is in doubt."""
    variance = expected * (1 - expected) + _MISSED_BESIDE_A_BOX * expected
    doubt = np.bincount(cell_of_box, variance, len(areas)) ** _DOUBT_POWER
    weights = _BLIND_SHARE * areas / areas.sum() + (1 - _BLIND_SHARE) * doubt / (doubt.sum() or 1)
    # Ordering by exponential waiting times is the same as drawing one cell after another.
    order = np.argsort(random.exponential(size=len(weights)) / weights)
    left = np.cumsum(weights[order][::-1])[::-1]
    return Draw(order[:MOST_CELLS], (weights[order] / left)[:MOST_CELLS])


def estimate_count(
    baseline: float, errors: np.ndarray, chances: np.ndarray, is_in_zone: np.ndarray, population: int, certain: int
) -> Interval | None:
    """Return a zone's count with its 95 % interval, or None if too few of the checked cells lie in the zone.

    The arrays run over the first cells of a draw from `population` cells. `errors` is the checked count less the
    baseline's, in each cell's part of the zone. `certain` objects have been seen, so the count is no lower.
    """
    if is_in_zone.sum() < FEWEST_CELLS:
        return None
    # Des Raj's estimator: each draw gives an unbiased guess at the whole error, whatever was drawn before it.
    guesses = np.cumsum(errors) - errors + errors / chances
    weights = 1.0 / (population - np.arange(len(errors))) ** 2  # a later guess has less ground left to be wrong about
    weights /= weights.sum()
    error = weights @ guesses
    draws = 1 / (weights @ weights)
    variance = weights**2 @ (guesses - error) ** 2 * draws / (draws - 1)
    # Cells without a mistake do not prove that there is none, so allow for one more in an ordinary cell.
    variance += np.median((weights / chances)[is_in_zone]) ** 2
    estimate = max(baseline + error, certain)
    cluster = min(_CLUSTER_IN_COUNTS * estimate, _CLUSTER_IN_CELLS * (population - len(errors))) / len(errors)
    quantile = _student_quantile(min(draws, is_in_zone.sum()) - 1)
    low = estimate - quantile * math.sqrt(variance)
    high = estimate + quantile * math.hypot(_UPWARD_STRETCH * math.sqrt(variance), cluster)
    return Interval(float(estimate), max(round(low), certain), round(high))


def _student_quantile(freedom: float) -> float:
    """Return the 97.5th percentile of Student's t, by Fisher's expansion: within 1 % from 4 degrees of freedom."""
    return _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
