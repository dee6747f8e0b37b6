"""One spelling for each class."""

from collections.abc import Iterable

import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_engine.models.card import class_key


class Vocabulary:
    """Classes in the order and the spelling in which they first come."""

    def __init__(self, names: Iterable[str]) -> None:
        first: dict[str, str] = {}
        self._spelling = {name: first.setdefault(class_key(name), name.strip()) for name in dict.fromkeys(names)}
        self.classes = tuple(first.values())

    def spelt(self, names: Iterable[str]) -> Array:
        return np.array([self._spelling[name] for name in names], str)
