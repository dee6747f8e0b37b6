"""One spelling for each class."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from aqe_contract.classes import class_key
from aqe_engine.geometry.boxes import Array


def tidy(name: str) -> str:
    """Return a name with single spaces, no control characters, and accents composed, which macOS leaves apart."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", unicodedata.normalize("NFC", name)).split())


class Vocabulary:
    """Classes in the order and the spelling in which they first come."""

    def __init__(self, names: Iterable[str]) -> None:
        first: dict[str, str] = {}
        self._spelling = {name: first.setdefault(class_key(tidy(name)), tidy(name)) for name in dict.fromkeys(names)}
        self.classes = tuple(first.values())

    def spelt(self, names: Iterable[str]) -> Array:
        return np.array([self._spelling[name] for name in names], str)
