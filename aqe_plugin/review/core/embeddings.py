"""How each of a review's boxes looks, from the features that the engine has left in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from threading import Event

import numpy as np

from aqe_plugin.aqe_contract.feature_cache import part_paths, read_part
from aqe_plugin.aqe_contract.learning import COMPONENTS, Projection, evenly
from aqe_plugin.review.core.boxes import Array

# The projection is fitted again once it has so many times the boxes to go by.
_GROWTH = 1.5


class Embeddings:
    """For one thread at a time. A box whose shape has changed keeps its embedding until a new one arrives."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._part_keys: dict[Path, Array] = {}
        self._sorted_keys = np.zeros(0, np.uint64)
        self._places = np.zeros(0, np.int64)
        self._projection: Projection | None
        self._fitted_on: int
        self._forget()

    def update(self, keys: Array, stop: Event) -> Array:
        """Take up what the cache holds of these boxes, and return the rows whose embedding is new."""
        self._list_parts()
        self._grow(len(keys))
        wanted = np.flatnonzero(keys != self.keys)
        found = wanted[self._find(keys[wanted]) >= 0]
        if not len(found):
            return found
        if self._projection is None or self.is_described.sum() + len(found) > _GROWTH * self._fitted_on:
            found = np.flatnonzero(self._find(keys) >= 0)
            self._forget()
            self._grow(len(keys))
            self._projection = Projection(np.concatenate([some for _, some in self._features(keys, evenly(found))]))
            self._fitted_on = len(found)
        for rows, features in self._features(keys, found):
            if stop.is_set():
                break
            self.values[rows] = self._projection.embed(features)
            self.keys[rows] = keys[rows]
        return found

    @property
    def is_described(self) -> Array:
        return self.keys != 0

    def _forget(self) -> None:
        self.values = np.zeros((0, COMPONENTS), np.float32)
        self.keys = np.zeros(0, np.uint64)
        self._projection = None
        self._fitted_on = 0

    def _grow(self, count: int) -> None:
        if more := count - len(self.keys):
            values = np.zeros((count, COMPONENTS), np.float32)
            values[:-more] = self.values
            self.values = values
            self.keys = np.pad(self.keys, (0, more))

    def _list_parts(self) -> None:
        paths = part_paths(self._folder)
        if paths == list(self._part_keys):
            return
        if not set(paths).issuperset(self._part_keys):
            self._forget()  # another engine has thrown away features that its own cannot be compared with
        known = self._part_keys
        self._part_keys = {path: known[path] if path in known else np.array(read_part(path)["key"]) for path in paths}
        keys = np.concatenate([self._sorted_keys[:0], *self._part_keys.values()])
        self._places = np.argsort(keys)
        self._sorted_keys = keys[self._places]

    def _find(self, keys: Array) -> Array:
        """Return each key's place in all the parts together, or -1."""
        if not len(self._sorted_keys):
            return np.full(len(keys), -1)
        ranks = np.searchsorted(self._sorted_keys, keys) % len(self._sorted_keys)
        return np.where(self._sorted_keys[ranks] == keys, self._places[ranks], -1)

    def _features(self, keys: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
        places = self._find(keys[rows])
        start = 0
        for path, part_keys in self._part_keys.items():
            is_here = (places >= start) & (places < start + len(part_keys))
            if is_here.any():
                yield rows[is_here], read_part(path)["features"][places[is_here] - start]
            start += len(part_keys)
