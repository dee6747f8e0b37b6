"""From a model's score to the chance that its box is a real object of its class, by Platt scaling."""

from __future__ import annotations

import math
from typing import Any

DEFAULT_SCALING = (3.2, 1.07)
"""The slope and offset for a class that its card has none for: those of the first `fast`, over all its classes."""

_LEAST_DOUBT = 1e-6


def confidence(score: Any, slope: Any, offset: Any) -> Any:
    """Return `sigmoid(slope * logit(score) + offset)`, for numbers or for arrays."""
    odds = (score / (1 + _LEAST_DOUBT - score)) ** slope * math.e**offset
    return odds / (1 + odds)


def score_of(chance: Any, slope: Any, offset: Any) -> Any:
    """Undo `confidence`."""
    odds = (chance / (1 + _LEAST_DOUBT - chance) / math.e**offset) ** (1 / slope)
    return odds / (1 + odds)
