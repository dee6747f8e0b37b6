"""Narrowing labelled data to some of its classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aqe_contract.classes import class_key
from aqe_engine.errors import AqeError
from aqe_training.sample import LabelSet, Sample


def with_only(data: LabelSet, names: Sequence[str]) -> LabelSet:
    """Return the data with the labels of the named classes alone, or whole if none is named. Every image stays."""
    if not names:
        return data
    if unknown := [name for name in names if class_key(name) not in map(class_key, data.classes)]:
        raise AqeError(f"The data has no class {unknown[0]!r}. It has: {', '.join(data.classes)}.")
    keys = set(map(class_key, names))

    def narrowed(sample: Sample) -> Sample:
        is_kept = np.array([class_key(name) in keys for name in sample.names], bool)
        return replace(
            sample,
            boxes=sample.boxes[is_kept],
            names=sample.names[is_kept],
            difficult=sample.difficult[is_kept],
            outlines=None if sample.outlines is None else sample.outlines[is_kept],
        )

    classes = tuple(name for name in data.classes if class_key(name) in keys)
    return LabelSet([*map(narrowed, data.train)], [*map(narrowed, data.val)], classes)
