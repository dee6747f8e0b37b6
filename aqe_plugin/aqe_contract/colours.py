"""The colours of classes, alike on QGIS's map and in a report."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle

# Bright enough for asphalt and water, and none of them white. The first six suit colour-blind readers too.
_CLASS_COLOURS = (
    *("#ffb000", "#2fb4ff", "#ff4fa3", "#00d9a0", "#f0e442", "#a78bfa", "#ff5a36", "#9be22e"),
    *("#3f6dff", "#ffa8c5", "#00e5ff", "#c98a3c", "#d633ff", "#4c9a52", "#8fa3b8"),
)


def class_colours(names: Iterable[str]) -> dict[str, str]:
    """Return a colour for each class. Give the commonest first, so that they get the most distinct colours."""
    return dict(zip(names, cycle(_CLASS_COLOURS)))
