"""Learning from decisions: a Gaussian-process classifier on how boxes look, whose prior is the model's confidence."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = Any

MOST_DECISIONS = 2000
"""Of more than this in a class, an even sample is learnt from."""

# The kernel's three terms, as variances of the log odds: a shift for the class, a change of slope, and likeness.
_SHIFT = 1.0
_SLOPE = 0.1
_LIKENESS = 16.0
_LOOK_SCALE = 0.6  # of one less the cosine between two boxes' features
_SIZE_SCALE = 0.4  # of the logarithm of a side
_STEPS = 100
_BOXES_A_STEP = 4096
_LEAST_CHANCE = 1e-4


class Learner:
    """For the boxes of one class: their (n, d) features, their (n, 2) sides, and the model's confidence in each."""

    def __init__(self, features: Array, sides: Array, priors: Array) -> None:
        looks = features.astype(np.float32)
        looks -= looks.mean(0)
        looks /= looks.std(0) + 0.1 * looks.std() + 1e-6
        self._looks = looks / (np.linalg.norm(looks, axis=1, keepdims=True) + 1e-6)
        self._sizes = (np.log(sides.clip(1e-9)) / _SIZE_SCALE).astype(np.float32)
        chances = priors.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        self._log_odds = np.log(chances / (1 - chances)).astype(np.float32)

    def confidences(self, decided: Array, is_real: Array) -> Array:
        """Return every box's confidence, given the indices of the decided ones and whether each is real."""
        sample = slice(None, None, 1 + len(decided) // (MOST_DECISIONS + 1))
        decided = decided[sample]
        weights = self._fit(decided, is_real[sample]).astype(np.float32)
        parts = np.split(np.arange(len(self._looks)), range(_BOXES_A_STEP, len(self._looks), _BOXES_A_STEP))
        return _sigmoid(self._log_odds + np.concatenate([self._kernel(part, decided) @ weights for part in parts]))

    def _fit(self, decided: Array, is_real: Array) -> Array:
        """Return the weights of the posterior's mode.

        Newton's steps can diverge. These take the likelihood's greatest curvature, a quarter, so each one gains.
        """
        kernel = self._kernel(decided, decided).astype(float)
        inverse = np.linalg.inv(kernel + 4 * np.eye(len(decided)))
        weights = np.zeros(len(decided))
        for _ in range(_STEPS):
            change = kernel @ weights
            weights = inverse @ (change + 4 * (is_real - _sigmoid(self._log_odds[decided] + change)))
        return weights

    def _kernel(self, rows: Array, columns: Array) -> Array:
        distance = (1 - self._looks[rows] @ self._looks[columns].T) / _LOOK_SCALE
        for sizes in self._sizes.T:
            distance += np.subtract.outer(sizes[rows], sizes[columns]) ** 2 / 2
        return _SHIFT + _SLOPE * np.outer(self._log_odds[rows], self._log_odds[columns]) + _LIKENESS * np.exp(-distance)


def _sigmoid(log_odds: Array) -> Array:
    return (1 + np.tanh(log_odds / 2)) / 2
