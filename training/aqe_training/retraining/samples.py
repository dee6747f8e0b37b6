"""From the user's reviews and folders to the samples that a retraining learns from and is evaluated on."""

import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from aqe_contract.classes import class_key
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import corners, from_polygons
from aqe_training.labels.split import hold_out
from aqe_training.sample import Checked, LabelSet, Sample

_MIN_DECISIONS = 5

REJECTED = ""
"""The class of the stand-in boxes that draw crops to rejections. No real class can have this name."""


def split(sets: Sequence[LabelSet]) -> tuple[list[Sample], list[Sample]]:
    """Return samples to learn from and samples to evaluate on: each set's own `val`, and whole places of the others."""
    declared = [sample for each in sets for sample in each.val]
    barred = {Path(sample.path).resolve() for sample in declared}
    usable = [(each, sample) for each in sets for sample in each.train if Path(sample.path).resolve() not in barred]
    if (count := count_decisions([sample for _, sample in usable])) < _MIN_DECISIONS:
        raise AqeError(
            f"There is too little to learn from: retraining needs at least {_MIN_DECISIONS} labelled or rejected "
            f"boxes, and the data has {count}. Review more boxes, or add more data."
        )
    train, held_out = hold_out([sample for each, sample in usable if not each.val])
    train += [sample for each, sample in usable if each.val]
    return train, declared + held_out


def subsample(held_out: Sequence[Sample], pixels: float) -> list[Sample]:
    """Return samples that together have about so many `pixels`, or all of them. The choice is random, but fixed."""
    chosen = []
    for sample in random.Random(0).sample(held_out, len(held_out)):  # nosec B311
        if pixels <= 0:
            break
        chosen.append(sample)
        pixels -= sample.footprint().area
    return chosen


def count_decisions(samples: Sequence[Sample]) -> int:
    return sum(len(sample.boxes) + len(sample.rejected) for sample in samples)


def for_crops(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """Return what the samples say about `classes` alone, with a stand-in box on each rejection."""
    narrowed = (_narrowed(sample, set(map(class_key, classes))) for sample in samples)
    return [sample for sample in narrowed if sample.checked]


def _narrowed(sample: Sample, keys: set[str]) -> Sample:
    is_own = np.array([class_key(name) in keys for name in sample.names], bool)
    spots = from_polygons(np.array([area for area, of in sample.rejected if keys & {*map(class_key, of)}], object))
    # A box is checked for its own class, or the cells round a corrected one would go on giving the parent's box.
    outlines = shapely.polygons(corners(sample.boxes))
    boxed = [(shapely.multipolygons(outlines[sample.names == name]), [name]) for name in np.unique(sample.names)]
    checked = [Checked(area, frozenset(map(class_key, of)) & keys) for area, of in (*sample.checked, *boxed)]
    return dataclasses.replace(
        sample,
        boxes=np.concatenate([sample.boxes[is_own], spots]),
        names=np.concatenate([sample.names[is_own], np.full(len(spots), REJECTED)]),
        difficult=np.concatenate([sample.difficult[is_own], np.zeros(len(spots), bool)]),
        checked=tuple(each for each in checked if each.classes),
        outlines=None,
        has_front=None,
    )
