"""Lightening dark ground, in which the models would take black asphalt for water and its cars for boats.

How much depends only on the ground within 560 px, so a box does not depend on what lies far from it.
"""

import math
from collections.abc import Callable

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view
from rasterio.windows import Window

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.view import View, to_bytes

DARK_MEDIANS = (0.1, 0.2)
"""Ground is lightened fully where its median is this share of white or less, and not at all from the second."""
GAMMA = 0.5

_CELL_PX = 160
_STEP_PX = 8  # between the pixels that a cell's median is taken from
_SAMPLES_A_SIDE = _CELL_PX // _STEP_PX
_REACH_CELLS = 2

Read = Callable[[Window, tuple[int, int]], Array]
"""Returns a window's values at a shape, taking the nearest pixels."""


class Lightening:
    """Turns a raster's values into bytes. It measures each cell of a fixed grid once, when a read first comes near."""

    def __init__(self, view: View, width: int, height: int) -> None:
        self._plain = replace(view, gamma=1.0)
        self._light = replace(view, gamma=GAMMA, stretch=view.stretch or ((0.0, 255.0),) * len(view.bands))
        self._size = width, height
        self._shape = math.ceil(height / _CELL_PX), math.ceil(width / _CELL_PX)
        self._medians: dict[int, Array] = {}  # by row; infinite until measured, and NaN without imagery

    def to_bytes(self, values: Array, window: Window, read: Read) -> Array:
        """Return the bytes for `values`, which show `window` at any resolution. They may be changed in place."""
        rows, ys = _cells_along(window.row_off, window.height, values.shape[0], self._shape[0])
        columns, xs = _cells_along(window.col_off, window.width, values.shape[1], self._shape[1])
        weights = self._weights(rows, columns, read)
        if weights.min() == 1:
            return to_bytes(values, self._light)
        pixels = to_bytes(values, self._plain)
        shares = cv2.convertScaleAbs(cv2.resize(weights, None, fx=_SAMPLES_A_SIDE, fy=_SAMPLES_A_SIDE), alpha=255)
        down = _extent(shares.any(1)[ys])
        across = _extent(shares.any(0)[xs])
        part = pixels[down, across]
        if part.size:
            share = shares.take(xs[across], 1).take(ys[down], 0)
            lift = cv2.subtract(to_bytes(values[down, across], self._light), part)
            lift = cv2.multiply(lift, cv2.merge([share] * (part.size // share.size)), scale=1 / 255)
            part += lift.reshape(part.shape)
        return pixels

    def _weights(self, rows: range, columns: range, read: Read) -> Array:
        """Return each cell's share of the lightening, by the darkest block of 3 x 3 cells that it belongs to.

        A block centred on the cell would be half of other ground at the edge of a dark car park.
        """
        medians = self._cell_medians(_widened(rows), _widened(columns), read)
        blocks = sliding_window_view(medians, (3, 3)).reshape(len(rows) + 2, len(columns) + 2, 9)
        levels = np.where(np.isfinite(blocks).all(2), _median(blocks), np.nan)
        darkest = np.fmin.reduce(sliding_window_view(levels, (3, 3)), axis=(2, 3))
        # Along a ragged edge no block is full, and all the imagery within reach decides.
        within_reach = sliding_window_view(medians, (5, 5)).reshape(len(rows), len(columns), -1)
        darkest = np.where(np.isnan(darkest), _median(within_reach), darkest)
        return np.interp(np.nan_to_num(darkest, nan=1), DARK_MEDIANS, (1, 0)).astype(np.float32)

    def _cell_medians(self, rows: range, columns: range, read: Read) -> Array:
        """Return the cells' medians as shares of white, with NaN beyond the raster."""
        top, bottom = max(rows.start, 0), min(rows.stop, self._shape[0])
        left, right = max(columns.start, 0), min(columns.stop, self._shape[1])
        held = [
            self._medians.setdefault(row, np.full(self._shape[1], np.inf, np.float32)) for row in range(top, bottom)
        ]
        is_unmeasured = np.isinf(np.array([row[left:right] for row in held]))
        x, y, width, height = cv2.boundingRect(is_unmeasured.view(np.uint8))
        if width:
            measured = self._measure(left + x, top + y, width, height, read)
            for row, values in zip(held[y:], measured, strict=False):
                row[left + x : left + x + width] = values
        margins = ((top - rows.start, rows.stop - bottom), (left - columns.start, columns.stop - right))
        return np.pad([row[left:right] for row in held], margins, constant_values=np.nan)

    def _measure(self, left: int, top: int, columns: int, rows: int, read: Read) -> Array:
        width = min(columns * _CELL_PX, self._size[0] - left * _CELL_PX) // _STEP_PX
        height = min(rows * _CELL_PX, self._size[1] - top * _CELL_PX) // _STEP_PX
        levels = np.zeros((rows * _SAMPLES_A_SIDE, columns * _SAMPLES_A_SIDE), np.float32)
        if width and height:
            window = Window(left * _CELL_PX, top * _CELL_PX, width * _STEP_PX, height * _STEP_PX)
            pixels = to_bytes(read(window, (height, width)), self._plain)
            levels[:height, :width] = pixels.reshape(height, width, -1).mean(2) / 255
        cells = (
            levels.reshape(rows, _SAMPLES_A_SIDE, columns, _SAMPLES_A_SIDE).swapaxes(1, 2).reshape(rows, columns, -1)
        )
        return _median(np.where(cells > 0, cells, np.nan))


def _widened(cells: range) -> range:
    return range(cells.start - _REACH_CELLS, cells.stop + _REACH_CELLS)


def _cells_along(start_px: int, length_px: int, count: int, cells: int) -> tuple[range, Array]:
    """Return the cells whose centres enclose a window's side, and the sample of theirs under each of `count` pixels."""
    samples = ((start_px + (np.arange(count) + 0.5) * length_px / count) // _STEP_PX).astype(int)
    first, last = ((samples[[0, -1]] + 0.5) / _SAMPLES_A_SIDE - 0.5).clip(0, cells - 1)
    return range(int(first), math.ceil(last) + 1), samples - int(first) * _SAMPLES_A_SIDE


def _extent(flags: Array) -> slice:
    """Return the slice outside which all flags are false."""
    (places,) = flags.nonzero()
    return slice(places.min(initial=len(flags)), places.max(initial=0) + 1)


def _median(values: Array) -> Array:
    """Return the median along the last axis, less NaN. numpy's own is slow, and warns where all are NaN."""
    middle = np.isfinite(values).sum(-1, keepdims=True) // 2
    return np.take_along_axis(np.sort(values), middle.clip(max=values.shape[-1] - 1), -1)[..., 0]
