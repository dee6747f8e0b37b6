"""The figures behind a report's charts, each scaled so that the template has only to draw it."""

import math
from typing import NamedTuple

import numpy as np

from aqe_engine.geometry.boxes import Array

_MOST_BARS = 16
_SECTOR_DEG = 10


class Histogram(NamedTuple):
    """`heights` are shares of the tallest bar, which holds `most` values. `edges` has one entry more."""

    edges: list[float]
    heights: list[float]
    most: int
    median: float


def histogram(values: Array) -> Histogram | None:
    """Return bars of a round width, or None if no value is known."""
    values = values[np.isfinite(values)]
    if not len(values):
        return None
    least_width = max(np.ptp(values), values.max() / 2, 0.1) / _MOST_BARS
    power = 10.0 ** math.floor(math.log10(least_width))
    width = next(step * power for step in (1, 2, 5, 10) if step * power >= least_width)
    bars = (values // width).astype(int)
    first = max(bars.min() - 1, 0)
    counts = np.bincount(bars - first, minlength=bars.max() - first + 2)
    edges = (first + np.arange(len(counts) + 1)) * width
    return Histogram(edges.tolist(), (counts / counts.max()).tolist(), int(counts.max()), float(np.median(values)))


def rose(bearings_deg: Array, period_deg: int) -> list[tuple[float, float]]:
    """Return the bearing and the radius, up to 1, of each petal, whose area shows a number.

    Headings have a period of 360 degrees. An axis has one of 180, and points both ways.
    """
    bearings_deg = bearings_deg[np.isfinite(bearings_deg)]
    sectors = period_deg // _SECTOR_DEG
    counts = np.bincount((bearings_deg / _SECTOR_DEG).round().astype(int) % sectors, minlength=sectors)
    counts = np.tile(counts, 360 // period_deg)
    return [(sector * _SECTOR_DEG, math.sqrt(count / counts.max())) for sector, count in enumerate(counts) if count]
