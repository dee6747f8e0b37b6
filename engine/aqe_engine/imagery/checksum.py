"""Telling whether a raster is still the one that was searched, at a cost that does not grow with it.

Reviews store the checksum, so what it is made of must never change. It is a small thumbnail and not a hash, because
the same imagery compressed anew, or decoded by another library, differs a little in every pixel.
"""

import base64

import numpy as np
from rasterio import DatasetReader
from rasterio.windows import Window

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.remote import patiently

_PATCHES_A_SIDE = 6
_PATCH_PX = 128
_TOLERANCE = 0.006  # of the brightest cell
_PLACE = np.dtype([("size", "<i8", 2), ("corners", "<f8", (2, 2))])


def checksum(file: DatasetReader) -> str:
    """Return, as text, a file's size and place, and the mean of its first band in each quarter of 36 patches."""
    corners = [file.transform @ (0, 0), file.transform @ (file.width, file.height)]
    place = np.array([(file.shape, corners)], _PLACE)
    height, tops = _patches(file.height)
    width, lefts = _patches(file.width)
    windows = [Window(left, top, width, height) for top in tops for left in lefts]
    means = patiently(file.name, lambda: [_quarter_means(file.read(1, window=window)) for window in windows])
    return base64.b64encode(place.tobytes() + np.array(means, "<f4").tobytes()).decode()


def is_same_imagery(first: str, second: str) -> bool:
    place, means = _parts(first)
    other_place, other_means = _parts(second)
    pixel = np.ptp(place["corners"], axis=0).max() / place["size"].max()
    return bool(
        np.array_equal(place["size"], other_place["size"])
        and np.abs(place["corners"] - other_place["corners"]).max() < pixel / 2
        and np.abs(means - other_means).max() <= _TOLERANCE * np.abs(means).max()
    )


def _patches(side_px: int) -> tuple[int, list[int]]:
    """Return the patches' size along one side of a raster, and where each starts."""
    size = max(1, min(_PATCH_PX, side_px // _PATCHES_A_SIDE))
    if size < _PATCH_PX:
        return size, np.linspace(0, side_px - size, _PATCHES_A_SIDE).astype(int).tolist()
    return size, np.linspace(0, side_px - size, 2 * _PATCHES_A_SIDE + 1)[1::2].astype(int).tolist()


def _quarter_means(patch: Array) -> list[float]:
    is_fill = ~np.isfinite(patch) | (patch <= -9999) | (patch >= np.float64(1e30))
    halves = np.array_split(np.where(is_fill, 0, patch), 2)
    quarters = [quarter for half in halves for quarter in np.array_split(half, 2, axis=1)]
    return [float(quarter.sum(dtype=float)) / max(1, quarter.size) for quarter in quarters]


def _parts(text: str) -> tuple[np.void, Array]:
    data = base64.b64decode(text)
    return np.frombuffer(data, _PLACE, 1)[0], np.frombuffer(data, "<f4", offset=_PLACE.itemsize)
