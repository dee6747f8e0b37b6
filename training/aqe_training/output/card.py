"""What a data set says about the model that it trains: its classes' sizes, its resolution, and its scores' basis."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.geometry.boxes import SIDES, Array
from aqe_engine.imagery.resolution import MAX_ENLARGEMENT, suited_gsd
from aqe_engine.models.card import ObjectClass
from aqe_engine.reporting import Silence
from aqe_training.evaluation import Evaluation
from aqe_training.sample import Sample

_ENOUGH_OBJECTS = 30
_MOST_CLASSES_NAMED = 5
_SLACK = 1.25  # beyond the longest or shortest label
_SUITS = (0.8, 1.4)  # of the median resolution
_SMALLEST_SIDES_PX = (5, 14)  # of a car at 0.3 m, which is the least that the supplied models find well
_CLEAR_SIDES_PX = (12, 28)
_OWN_SPREAD = 1.3  # of a class's own range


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


def learnt_gsd_m(
    samples: Sequence[Sample], name: str, parents_m: tuple[float, float] | None
) -> tuple[float, float] | None:
    """Return the range at which to learn a new class, or None if no label of it is of known size.

    It is the parent's where that will do, since one search then serves both. Small things get a finer one.
    """
    if not len(sizes_m := _sizes_m(samples, name)):
        return None
    *sides_m, native_m = np.median(sizes_m, axis=0).tolist()
    gsd_m = suited_gsd(name, native_m, parents_m, Silence())
    if (np.divide(sides_m, gsd_m) < _SMALLEST_SIDES_PX).any():
        gsd_m = min(gsd_m, max(np.divide(sides_m, _CLEAR_SIDES_PX).min(), native_m / MAX_ENLARGEMENT))
    elif parents_m and parents_m[0] <= gsd_m <= parents_m[1]:
        return parents_m
    return _rounded(gsd_m / _OWN_SPREAD), _rounded(gsd_m)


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
    return _sizes_m(samples, name)[:, 1]


def _sizes_m(samples: Sequence[Sample], name: str) -> Array:
    """Return (n, 3): the short and long side of each such label, and the side of its file's pixels."""
    sizes = [np.zeros((0, 3))]
    for sample in samples:
        spellings = [each for each in set(sample.names) if class_key(each) == class_key(name)]
        if sample.gsd_m and spellings:
            is_counted = np.isin(sample.names, spellings) & ~sample.difficult
            sides_m = np.sort(sample.boxes[is_counted, SIDES]) * sample.gsd_m
            sizes.append(np.insert(sides_m, 2, sample.native_m or sample.gsd_m, axis=1))
    return np.concatenate(sizes)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
