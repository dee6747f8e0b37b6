"""Resampling a window so that its pixels do not depend on where the window starts.

GDAL's cubic kernel takes as long as the network. OpenCV's takes a twentieth of that, but it resizes only whole pixels
to whole pixels. So a grid's step is a small fraction p/q, and windows are widened to multiples of q.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import cv2

from aqe_engine.geometry.boxes import Array

_MAX_DENOMINATOR = 32
_ALIASING_STEP = 1.5  # from here on, a cubic kernel would skip detail that averaging keeps


class Span(NamedTuple):
    """One axis of a read: GDAL averages the file's pixels `start` to `stop` to `averaged`; OpenCV does the rest.

    Those pixels, padded to `padded` at the file's edge, are resized to `resized`, of which `wanted` are kept.
    """

    start: int
    stop: int
    averaged: int
    padded: int
    resized: int
    wanted: slice


def nearest_step(step: float) -> Fraction:
    """Return a step, in the file's pixels, that `span` can follow exactly; it is within 2 % unless under a half."""
    whole = max(1, int(step))
    return whole * Fraction(step / whole).limit_denominator(_MAX_DENOMINATOR)


def span(first: int, last: int, step: Fraction, file_px: int, *, may_average: bool) -> Span:
    """Plan the read of a grid's pixels from `first` up to `last`. Averaging in GDAL lets it use a file's overviews."""
    factors = range(2, int(step) + 1) if may_average else ()
    factor = max((k for k in factors if (step / k).denominator <= _MAX_DENOMINATOR), default=1)
    rest = step / factor
    reach = 0 if rest == 1 else math.ceil(2 / rest)
    q = rest.denominator
    low = max(0, (first - reach) // q * q)
    high = math.ceil((last + reach) / q) * q
    start = int(low * rest)
    padded = int((high - low) * rest)
    count = max(1, min(padded, file_px // factor - start))
    stop = min((start + count) * factor, file_px)
    return Span(start * factor, stop, count, padded, high - low, slice(first - low, last - low))


def resample(pixels: Array, x: Span, y: Span) -> Array:
    """Return the wanted part of the pixels that were read for two spans."""
    if (x.padded, y.padded) != (x.averaged, y.averaged):
        pixels = cv2.copyMakeBorder(pixels, 0, y.padded - y.averaged, 0, x.padded - x.averaged, cv2.BORDER_REPLICATE)
    shrunk = [axis.resized if axis.padded >= _ALIASING_STEP * axis.resized else axis.padded for axis in (x, y)]
    for (width, height), how in ((shrunk, cv2.INTER_AREA), ((x.resized, y.resized), cv2.INTER_CUBIC)):
        if (height, width) != pixels.shape[:2]:
            pixels = cv2.resize(pixels, (width, height), interpolation=how)
    return pixels[y.wanted, x.wanted]
