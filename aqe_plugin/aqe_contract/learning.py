"""Learning from decisions: a Gaussian-process classifier on how boxes look, whose prior is the model's confidence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

Array = Any

COMPONENTS = 64
"""Features are projected to so many, however many the network gives."""
MOST_DECISIONS = 1000
"""Of more than this in a class, a sample is learnt from."""
NO_CLASS = -1
LEAST_CHANCE = 1e-4
"""Only the analyst makes a box certain."""

_SAMPLE = 2000  # of boxes, for a mean or for principal components
# The kernel's three terms, as variances of the log odds: a shift for the class, a change of slope, and likeness.
_SHIFT = 1.0
_SLOPE = 0.1
_LIKENESS = 16.0
_LOOK_SCALE = 0.6  # of one less the cosine between two boxes' embeddings
_SIZE_SCALE = 0.4  # of the logarithm of a side
_OTHER_CLASS_SHARE = 0.25  # of a box's prior, for each class that its like have been changed to
_LEAST_SUGGESTED = 1 / 3
_STEPS = 100
_BOXES_A_BLOCK = 2048


class Projection:
    """From a network's features to embeddings: the leading principal components of some boxes."""

    def __init__(self, features: Array) -> None:
        sample = evenly(features).astype(np.float32)
        self._mean = sample.mean(0)
        spread = sample.std(0)
        spread += 0.1 * spread.mean() + 1e-6
        standard = (sample - self._mean) / spread
        _, axes = np.linalg.eigh(standard.T @ standard)
        axes = axes[:, -COMPONENTS:]
        self._matrix = np.zeros((len(spread), COMPONENTS), np.float32)
        self._matrix[:, : axes.shape[1]] = axes / spread[:, None]

    def embed(self, features: Array) -> Array:
        embeddings = np.empty((len(features), COMPONENTS), np.float32)
        for block in _blocks(len(features)):
            embeddings[block] = (features[block] - self._mean) @ self._matrix
        return embeddings


class Evidence(NamedTuple):
    """A review's boxes, as arrays. A box with NO_CLASS in both labels takes no part."""

    embeddings: Array
    sides: Array
    """(n, 2), the longer first, in any one unit."""
    priors: Array
    labels: Array
    first_labels: Array
    """The class that the model gave. It differs from `labels` where the analyst changed it."""
    outcomes: Array
    """1 for a real box, 0 for a false one and NaN for an undecided one."""

    def members(self, label: int) -> Array:
        return np.flatnonzero((self.labels == label) | (self.first_labels == label))


class Likeness:
    """How alike boxes look, from 0 to 1, compared with how much the `members` of a class differ."""

    def __init__(self, evidence: Evidence, members: Array) -> None:
        self._evidence = evidence
        self._mean_embedding = evidence.embeddings[evenly(members)].mean(0)
        self._mean_size = self._sizes(evenly(members)).mean(0)

    def points(self, rows: Array) -> Array:
        """Return the boxes as points, between which likeness is a Gaussian of the distance."""
        looks = self._evidence.embeddings[rows] - self._mean_embedding
        looks /= np.sqrt(_LOOK_SCALE * np.einsum("ij,ij->i", looks, looks) + 1e-6)[:, None]
        return np.hstack([looks, self._sizes(rows) - self._mean_size])

    def among(self, rows: Array, others: Array) -> Array:
        return np.exp(-half_square_distances(self.points(rows), self.points(others)))

    def _sizes(self, rows: Array) -> Array:
        return (np.log(self._evidence.sides[rows].clip(1e-9)) / _SIZE_SCALE).astype(np.float32)


class Prediction(NamedTuple):
    """For the undecided `rows` of a class: each one's confidence, and any other class that it is likelier to have."""

    rows: Array
    confidences: Array
    suggestions: Array
    suggestion_chances: Array


def predict(evidence: Evidence, label: int) -> Prediction:
    """Learn from one class's decisions. A box that the analyst gave another class is a false one of its first."""
    members = evidence.members(label)
    is_open = np.isnan(evidence.outcomes[members])
    rows = members[is_open & (evidence.labels[members] == label)]
    decided = members[~is_open]
    truths = np.where(evidence.outcomes[decided] == 1, evidence.labels[decided], NO_CLASS)
    classes = np.array([label, *sorted(set(truths.tolist()) - {label, NO_CLASS})])
    log_odds = _prior_log_odds(evidence.priors[rows], len(classes))
    if len(decided) and len(rows):
        for block, change in _changes(evidence, Likeness(evidence, members), decided, truths, classes, rows):
            log_odds[block] += change
    chances = sigmoid(log_odds).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    best = chances.argmax(1)
    best_chances = chances[np.arange(len(rows)), best]
    is_suggested = (best > 0) & (best_chances >= _LEAST_SUGGESTED)
    return Prediction(rows, chances[:, 0], np.where(is_suggested, classes[best], NO_CLASS), best_chances)


def half_square_distances(points: Array, others: Array) -> Array:
    """As one product of matrices, since passes over the result would take longer than that does."""
    halves, other_halves = (np.einsum("ij,ij->i", each, each) / 2 for each in (points, others))
    left = np.column_stack([points, halves, np.ones_like(halves)])
    right = np.column_stack([-others, np.ones_like(other_halves), other_halves])
    return left @ right.T


def evenly(values: Array, most: int = _SAMPLE) -> Array:
    return values if len(values) <= most else values[np.linspace(0, len(values) - 1, most).astype(int)]


def _changes(
    evidence: Evidence, likeness: Likeness, decided: Array, truths: Array, classes: Array, rows: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield, a block of `rows` at a time, what the decisions add to the log odds of each class."""
    sample, counts = _sample_by_outcome(truths)
    decided = decided[sample]
    log_odds = _prior_log_odds(evidence.priors[decided], len(classes))
    kernel = _SHIFT + _SLOPE * np.outer(log_odds[:, 0], log_odds[:, 0]) + _LIKENESS * likeness.among(decided, decided)
    weights = fit_weights(kernel, log_odds, truths[sample, None] == classes, counts).astype(np.float32)
    shift = _SHIFT * weights.sum(0)
    slope = _SLOPE * log_odds[:, 0] @ weights
    points = likeness.points(decided)
    for block in _blocks(len(rows)):
        alike = half_square_distances(likeness.points(rows[block]), points)
        np.exp(np.negative(alike, out=alike), out=alike)
        own_log_odds = _prior_log_odds(evidence.priors[rows[block]], 1)
        yield block, shift + slope * own_log_odds + _LIKENESS * (alike @ weights)


def _sample_by_outcome(truths: Array) -> tuple[Array, Array]:
    """Return the decisions to learn from, and how many each stands for.

    A few rejections must not be lost among thousands of boxes that were accepted at once, so rare outcomes stay whole.
    """
    groups = sorted((np.flatnonzero(truths == truth) for truth in np.unique(truths)), key=len)
    sample: list[int] = []
    counts: list[float] = []
    for done, group in enumerate(groups):
        chosen = evenly(group, max(1, (MOST_DECISIONS - len(sample)) // (len(groups) - done)))
        sample += chosen.tolist()
        counts += [len(group) / len(chosen)] * len(chosen)
    return np.array(sample), np.array(counts)


def fit_weights(kernel: Array, log_odds: Array, targets: Array, counts: Array) -> Array:
    """Return the weights of the posterior's mode, for each class against the rest.

    Newton's steps can diverge. These take the likelihood's greatest curvature, a quarter, so each one gains.
    """
    noise = 4 / counts
    inverse = np.linalg.inv(kernel + np.diag(noise))
    change = np.zeros(targets.shape)
    for _ in range(_STEPS):
        aim = change + 4 * (targets - sigmoid(log_odds + change))
        weights = inverse @ aim
        change = aim - noise[:, None] * weights  # which is kernel @ weights
    return weights


def _prior_log_odds(priors: Array, classes: int) -> Array:
    shares = np.array([1] + [_OTHER_CLASS_SHARE] * (classes - 1))
    return log_odds_of(priors[:, None] * shares)


def log_odds_of(chances: Array) -> Array:
    chances = chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    return np.log(chances / (1 - chances))


def _blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BOXES_A_BLOCK) for start in range(0, count, _BOXES_A_BLOCK))


def sigmoid(log_odds: Array) -> Array:
    return (1 + np.tanh(log_odds / 2)) / 2
