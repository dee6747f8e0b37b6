"""What a data set says about the model that it trains: its classes' sizes, its resolution, and its scores' basis."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.geometry.boxes import SIDES, Array
from aqe_engine.models.card import ObjectClass
from aqe_training.evaluation import Evaluation
from aqe_training.sample import Sample

_ENOUGH_OBJECTS = 30
_MOST_CLASSES_NAMED = 5
_SLACK = 1.25  # beyond the longest or shortest label
_SUITS = (0.8, 1.4)  # of the median resolution


def length_limits_m(samples: Sequence[Sample], name: str) -> tuple[float, float] | None:
    """Return the plausible long sides of a class, or None if too few are of known size to tell."""
    if len(known := _lengths_m(samples, name)) < _ENOUGH_OBJECTS:
        return None
    # The very shortest are mostly slips and wrong resolutions, but the very longest, such as tankers, are real.
    return _rounded(0.6 * np.percentile(known, 3)), _rounded(max(2 * np.percentile(known, 99), _SLACK * known.max()))


def widen_limits(known: ObjectClass, samples: Sequence[Sample]) -> ObjectClass:
    """Widen a class's size limits to its new labels, which could otherwise never be found."""
    if not known.length_m or not len(lengths := _lengths_m(samples, known.name)):
        return known
    shortest, longest = known.length_m
    shortest = min(shortest, _rounded(lengths.min() / _SLACK))
    longest = max(longest, _rounded(lengths.max() * _SLACK))
    return replace(known, length_m=(shortest, longest))


def suited_gsd_m(samples: Sequence[Sample]) -> tuple[float, float] | None:
    known = [sample.gsd_m for sample in samples if sample.gsd_m]
    if not known:
        return None
    finest, coarsest = np.median(known) * np.array(_SUITS)
    return _rounded(finest), _rounded(coarsest)


def scored_on(evaluation: Evaluation, source: str) -> str:
    """Say what an evaluation's scores were measured on, since those of different data cannot be compared."""
    names = list(evaluation.per_class)
    if not names:
        return ""
    labels = sum(figures.labels for figures in evaluation.per_class.values())
    classes = ", ".join(names) if len(names) <= _MOST_CLASSES_NAMED else f"{len(names)} classes"
    return f"{labels:,} held-out {'label' if labels == 1 else 'labels'} of {classes}, from {source}"


def _lengths_m(samples: Sequence[Sample], name: str) -> Array:
    """Return the long sides of a class's labels that count and are of known size."""
    lengths = [np.zeros(0)]
    for sample in samples:
        spellings = [each for each in set(sample.names) if class_key(each) == class_key(name)]
        if sample.gsd_m and spellings:
            is_counted = np.isin(sample.names, spellings) & ~sample.difficult
            lengths.append(sample.boxes[is_counted, SIDES].max(1) * sample.gsd_m)
    return np.concatenate(lengths)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
