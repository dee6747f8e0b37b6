"""What a retrained model remembers of its analyst's decisions. A box that looks like a decided one shares its fate.

It is the Gaussian-process classifier that a review learns with, but with likeness as its only term, and on a fixed
scale. So a box that is like none of the examples keeps its score, and other imagery is not harmed.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np

from aqe_contract.learning import fit_weights, half_square_distances, log_odds_of, sigmoid
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.card import Card
from aqe_engine.models.folder import MEMORY, Model, damaged, open_model

NO_FRONT = -1

_LIKENESS = 16.0  # as a variance of the log odds
_LOOK_SCALE = 0.05  # of one less the cosine between two boxes' features
_SIZE_SCALE = 0.5  # of the logarithm of a side


def example_type(features: int) -> np.dtype:
    """Return the record of a remembered box: how the model saw it, what it was, and how many boxes it stands for."""
    seen = [("label", "i4"), ("score", "f4"), ("fronts", "f4", 4), ("sides_px", "f4", 2), ("features", "f2", features)]
    return np.dtype([*seen, ("is_real", "?"), ("front", "i1"), ("count", "f4")])


class Memory:
    def __init__(self, examples: Array, card: Card) -> None:
        self._card = card
        self._classes = {
            int(label): _ClassMemory(examples[examples["label"] == label], card, label)
            for label in np.unique(examples["label"])
        }

    def recall(self, labels: Array, scores: Array, sides_px: Array, opinions: Array) -> tuple[Array, Array]:
        """Return the scores of some boxes and the chances of their fronts, mended by the examples like them."""
        scores = scores.copy()
        fronts = opinions["fronts"].copy()
        points = _points(opinions["features"], sides_px)
        for label, memory in self._classes.items():
            rows = labels == label
            slope, _ = self._card.classes[label].confidence
            kernel = _kernel(points[rows], memory.points)
            change = kernel @ memory.weights
            gain = change[:, 0] - memory.wariness
            # What raises a box carries over to other scenes less well than what lowers one, so it takes more likeness.
            gain = np.where(gain > 0, gain * kernel.max(1) / _LIKENESS, gain)
            scores[rows] = sigmoid(log_odds_of(scores[rows]) + gain / slope)
            fronts[rows] = sigmoid(log_odds_of(fronts[rows]) + change[:, 1:])
        return scores, fronts / fronts.sum(1, keepdims=True)


class _ClassMemory:
    """`weights` has a column for a box being real, and then one for each side being its front."""

    def __init__(self, examples: Array, card: Card, label: int) -> None:
        self.wariness = card.classes[label].wariness
        self.points = _points(examples["features"], examples["sides_px"])
        self.weights = np.zeros((len(examples), 5), np.float32)
        kernel = _kernel(self.points, self.points).astype(float)
        slope, offset = card.classes[label].confidence
        priors = slope * log_odds_of(examples["score"]) + offset - self.wariness
        self.weights[:, :1] = fit_weights(kernel, priors[:, None], examples["is_real"][:, None], examples["count"])

        (faced,) = np.nonzero(examples["front"] != NO_FRONT)
        sides = examples["front"][faced, None] == np.arange(4)
        priors = log_odds_of(examples["fronts"][faced])
        self.weights[faced, 1:] = fit_weights(kernel[np.ix_(faced, faced)], priors, sides, examples["count"][faced])


def _points(features: Array, sides_px: Array) -> Array:
    features = features.astype(np.float32)
    looks = features / np.sqrt(_LOOK_SCALE * np.einsum("ij,ij->i", features, features) + 1e-9)[:, None]
    return np.hstack([looks, np.log(sides_px, dtype=np.float32) / _SIZE_SCALE])


def _kernel(points: Array, others: Array) -> Array:
    return _LIKENESS * np.exp(-half_square_distances(points, others))


def read_examples(model: Model) -> Array:
    path = model.folder / MEMORY
    model.check_digest(path)
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise damaged(path) from error


def load_memory(model: Model) -> Memory:
    """Return this process's memory of a model that has one."""
    return _load(model.folder, model.hash)


@lru_cache(maxsize=1)
def _load(folder: Path, _hash: str) -> Memory:
    model = open_model(folder)
    return Memory(read_examples(model), model.card)
