"""The table of a count. docs/counting.md says what each column means."""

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
