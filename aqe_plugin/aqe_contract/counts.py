"""The table of a count. docs/counting.md says what each column means."""

from pathlib import Path

LAYER = "counts"
COLUMNS = ("zone", "class", "boxes", "estimate", "low", "high", "searched", "basis", "cells", "date", "review")

WHOLE_REVIEW = "all"
"""The name of the only zone where none are given."""

# What an estimate rests on: the values of `basis`.
CHECKED = "checked"
AUDIT = "audit"
TOO_FEW_CELLS = "too few cells"
MODEL = "model"
NOT_SEARCHED = "not searched"
UNKNOWN = "unknown"


def full_name(review: Path) -> str:
    """Return what `review` holds for a file that shares its name with another in the same count."""
    return f"{review.resolve().parent.name}/{review.stem}"
