"""Cutting a grid into overlapping windows of one size, whose cores cover it exactly once."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aqe_engine.geometry.boxes import Array

CELL_PX = 32
"""The network's coarsest stride. Windows start on multiples of it, so every tiling sees the same cells."""

MARGIN_PX = 96
"""The context that a window holds beyond its core, where it has a neighbour."""

COARSE_REDUCTION = 4
"""A second pass at this reduction sees whole the objects that are too long for a margin, or for the network."""


class Tile(NamedTuple):
    """A window on the grid reduced `reduction` times. It answers only for the cells in its `core`."""

    left: int
    top: int
    width: int
    height: int
    core: tuple[int, int, int, int]  # left, top, right, bottom
    reduction: int


def cut_tiles(
    bounds: Sequence[float], max_width: int, max_height: int, reduction: int = 1, data: Array | None = None
) -> list[Tile]:
    """Return the fewest tiles that cover `(left, top, right, bottom)` of the full grid, row by row.

    With `data`, which are (n, 4) such bounds, only the tiles whose core meets one of them are returned.
    """
    left, top, right, bottom = (edge / reduction for edge in bounds)
    tile_width, columns = _cut_axis(left, right, max_width)
    tile_height, rows = _cut_axis(top, bottom, max_height)
    wanted = np.array([bounds]) if data is None else data
    x_ranges = _spans_meeting(columns, wanted[:, ::2] / reduction)
    y_ranges = _spans_meeting(rows, wanted[:, 1::2] / reduction)
    places = {
        (row, column)
        for xs, ys in set(zip(x_ranges, y_ranges, strict=True))
        for row in rows[ys.start : ys.stop]
        for column in columns[xs.start : xs.stop]
    }
    return [
        Tile(left, top, tile_width, tile_height, (x0, y0, x1, y1), reduction)
        for (top, y0, y1), (left, x0, x1) in sorted(places)
    ]


def _spans_meeting(spans: list[tuple[int, int, int]], intervals: Array) -> list[range]:
    """Return, for each of (n, 2) intervals, the indices of the windows whose cores meet it."""
    _, core_starts, core_ends = np.transpose(spans)
    firsts = np.searchsorted(core_ends, intervals[:, 0], "right")
    return list(map(range, firsts, np.searchsorted(core_starts, intervals[:, 1], "right")))


def _cut_axis(low_px: float, high_px: float, max_px: int) -> tuple[int, list[tuple[int, int, int]]]:
    """Return the windows' size and, for each, where it starts and where its core starts and ends."""
    low = int(low_px // CELL_PX)
    largest = max_px // CELL_PX
    overlap = 2 * MARGIN_PX // CELL_PX
    length = max(1, math.ceil(high_px / CELL_PX) - low)
    count = max(1, math.ceil((length - overlap) / (largest - overlap)))
    size = math.ceil((length - overlap) / count) + overlap
    starts = [low + (length - size) * i // max(1, count - 1) for i in range(count)]
    seams = [low, *((a + size + b) // 2 for a, b in itertools.pairwise(starts)), low + length]
    spans = zip(starts, seams, seams[1:], strict=False)
    return size * CELL_PX, [(start * CELL_PX, first * CELL_PX, last * CELL_PX) for start, first, last in spans]
