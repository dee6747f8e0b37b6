"""Holding samples out by place."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import shapely

from aqe_engine.geometry.boxes import corners
from aqe_engine.geometry.ground import is_on_earth
from aqe_engine.imagery.scene import Scene
from aqe_engine.store.features import on_map
from aqe_training.labels.picture import own_grid
from aqe_training.sample import Sample

_SHARE = 0.2
_SLIVER_PX = 2  # neighbouring chips touch, and may overlap by their rounding


def hold_out(samples: Sequence[Sample], seed: int = 0) -> tuple[list[Sample], list[Sample]]:
    """Return samples for training and for validation, which gets whole places and about a fifth of each class.

    A class keeps at least half of its boxes for training, and some of the ground that is checked for it, so with a
    single place nothing is held out. A sample whose labelled ground is also held out under another name, as in a second
    review of one town, is in neither set.
    """
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    checked_in: dict[str, set[str]] = defaultdict(set)
    for sample in samples:
        for name in frozenset[str]().union(*(each.classes for each in sample.checked)):
            checked_in[name].add(sample.place)
        # Empty ground is shared out like one more class.
        counts[sample.place].update(sample.names[~sample.difficult].tolist() or [""])
    totals = sum(counts.values(), Counter[str]())
    held = Counter[str]()
    places = sorted(counts)
    random.Random(seed).shuffle(places)  # nosec B311

    def misfit(name: str, count: int) -> float:
        return (count / totals[name] - _SHARE) ** 2

    affordable = []
    chosen = set()
    for place in places:
        keeps_boxes = all(held[name] + count <= totals[name] / 2 for name, count in counts[place].items())
        if keeps_boxes and all(len(each) > 1 for each in checked_in.values() if place in each):
            affordable.append(place)
            if sum(misfit(n, held[n] + count) - misfit(n, held[n]) for n, count in counts[place].items()) < 0:
                chosen.add(place)
                held += counts[place]
                for each in checked_in.values():
                    each.discard(place)
    if not chosen and affordable:
        chosen.add(min(affordable, key=lambda place: counts[place].total()))
    val = [each for each in samples if each.place in chosen]
    return _apart_from(val, [each for each in samples if each.place not in chosen]), val


def _apart_from(val: list[Sample], train: list[Sample]) -> list[Sample]:
    """Return the training samples that share no labelled ground with a held-out one from another scene or view."""
    samples = [*val, *train]
    members: dict[tuple[str, object], list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        if sample.gsd_m:  # which every georeferenced sample has
            members[sample.path, sample.view].append(index)
    if len(members) < 2:
        return train
    grounds = np.full(len(samples), None)
    scenes = np.zeros(len(samples), int)
    for number, indices in enumerate(members.values()):
        with _grid(samples[indices[0]]) as scene:
            if scene.crs and is_on_earth(scene.crs):
                grounds[indices] = [on_map(_labelled_ground(samples[i]), scene, "EPSG:4326") for i in indices]
                scenes[indices] = number
    held, other = shapely.STRtree(grounds).query(grounds[: len(val)], "intersects")
    leaking = set(other[scenes[held] != scenes[other]].tolist())
    return [sample for index, sample in enumerate(train, len(val)) if index not in leaking]


def _grid(sample: Sample) -> Scene:
    return sample.scene() if sample.view else own_grid(sample.path)


def _labelled_ground(sample: Sample) -> shapely.Geometry:
    parts = [*shapely.polygons(corners(sample.boxes)), *(each.area for each in sample.checked)]
    return shapely.transform(shapely.union_all(parts).buffer(-_SLIVER_PX), lambda xy: xy + sample.window[:2])
