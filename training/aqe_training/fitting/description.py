"""What a data set says about the model that it trains: its classes' sizes and the resolution that suits it."""

from collections.abc import Sequence

import numpy as np

from aqe_engine.models.card import class_key
from aqe_training.sample import Sample

_ENOUGH_OBJECTS = 30
_SUITS = (0.8, 1.4)  # of the median resolution


def length_limits_m(samples: Sequence[Sample], name: str) -> tuple[float, float] | None:
    """Return the plausible long sides of a class, or None if too few are of known size to tell."""
    lengths = [np.zeros(0)]
    for sample in samples:
        spellings = [each for each in set(sample.names) if class_key(each) == class_key(name)]
        if sample.gsd_m and spellings:
            is_counted = np.isin(sample.names, spellings) & ~sample.difficult
            lengths.append(sample.boxes[is_counted, 2:4].max(1) * sample.gsd_m)
    known = np.concatenate(lengths)
    if len(known) < _ENOUGH_OBJECTS:
        return None
    # The very shortest are mostly slips and wrong resolutions, but the very longest, such as tankers, are real.
    return _rounded(0.6 * np.percentile(known, 3)), _rounded(max(2 * np.percentile(known, 99), 1.25 * known.max()))


def suited_gsd_m(samples: Sequence[Sample]) -> tuple[float, float] | None:
    known = [sample.gsd_m for sample in samples if sample.gsd_m]
    if not known:
        return None
    finest, coarsest = np.median(known) * np.array(_SUITS)
    return _rounded(finest), _rounded(coarsest)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
