"""A view, which says how a raster's values become the bytes that a model sees, with 0 where there is no imagery."""

from functools import lru_cache
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.windows import Window

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.remote import patiently

Coding = Literal["negative", "cmyk", "ycbcr"]
Stretch = tuple[tuple[float, float], ...]
_LOW_FILL = -9999
_HIGH_FILL = 1e30  # from here on, values stand for no data without being declared
_HIGHLIGHT = np.ones((25, 25), np.uint8)


class View(msgspec.Struct, frozen=True):
    """Recorded with every run, so that corrections train on exactly the pixels that were searched."""

    bands: tuple[int, ...]
    stretch: Stretch | None = None
    gsd_m: float | None = None
    crs: str | None = None
    masked: bool = True
    """Whether to believe the file's alpha band; not where it is really near infrared."""
    gamma: float = 1.0
    """The power to which stretched values, from 0 to 1, are raised; under 1 it lightens the dark ones."""
    picture_m: float | None = None
    """The side of the file's own pixels, where it has no CRS and the user has stated that."""
    checksum: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9+/]{832}$")] | None = None
    """Of the file, by which another under its name is told from it."""
    local_gamma: bool = False
    """Whether dark ground is lightened place by place. `gamma` is then only the whole raster's, for display."""
    coding: Coding | None = None
    """How the values stand for colours, where they are not simply brightness and GDAL does not convert them."""


def has_palette(dataset: DatasetReader, band: int) -> bool:
    return bool(dataset.colorinterp[band - 1] == ColorInterp.palette)


def has_alpha(dataset: DatasetReader) -> bool:
    return bool(dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha)


def read_values(dataset: DatasetReader, view: View, window: Window, shape: tuple[int, int], how: Resampling) -> Array:
    """Return a window as (height, width, bands) in the file's own type, a palette as its colours, and masked as 0."""
    return patiently(dataset.name, lambda: _read_values(dataset, view, window, shape, how))


def _read_values(dataset: DatasetReader, view: View, window: Window, shape: tuple[int, int], how: Resampling) -> Array:
    bands = view.bands
    values = np.empty((*shape, len(bands)), dataset.dtypes[bands[0] - 1])
    dataset.read(bands, out=values.transpose(2, 0, 1), window=window, resampling=how)
    if has_palette(dataset, bands[0]):
        colours = np.array([*dataset.colormap(bands[0]).values()], np.uint8)
        values = (colours[:, :3] * (colours[:, 3:] > 0)).take(values[..., 0], 0, mode="clip")
    elif view.coding:
        black = dataset.read(4, out_shape=shape, window=window, resampling=how) if view.coding == "cmyk" else None
        values = _decoded(values, view.coding, black)
    flags = dataset.mask_flag_enums[bands[0] - 1]
    if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
        is_hidden = ~dataset.read_masks(
            bands[:1] if MaskFlags.per_dataset in flags else bands, None, shape, window
        ).any(0)
        if MaskFlags.nodata in flags and dataset.nodata == 255 and values.dtype == np.uint8:
            # A white car is as white as a white collar, but smaller.
            is_hidden = cv2.morphologyEx(is_hidden.view(np.uint8), cv2.MORPH_OPEN, _HIGHLIGHT).view(bool)
        values[is_hidden] = 0
    # GDAL makes alpha the mask only of 2 or 4 bands of integers that have no nodata value.
    if view.masked and has_alpha(dataset):
        values[dataset.read(dataset.count, out_shape=shape, window=window) == 0] = 0
    return values


def _decoded(values: Array, coding: Coding, black: Array | None) -> Array:
    """Return values as brightness. `black` is the fourth ink of CMYK."""
    if coding == "ycbcr":
        return cv2.cvtColor(np.ascontiguousarray(values[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
    white = np.iinfo(values.dtype).max if values.dtype.kind in "ui" else 1
    if black is None:
        return white - values
    return ((white - values) * (1 - black[..., None] / white)).astype(values.dtype)


def has_imagery(values: Array) -> Array:
    """Tell which (..., bands) pixels are not all zero, as a collar is, and hold no NaN or fill value."""
    bands = np.moveaxis(values, -1, 0)
    is_imagery = np.logical_or.reduce([band != 0 for band in bands])
    for band in bands if values.dtype.kind != "u" else ():
        is_imagery &= (band > _LOW_FILL) & (band < _HIGH_FILL)
    return is_imagery


def to_bytes(values: Array, view: View) -> Array:
    """Return (height, width, bands) values as bytes, through the view's stretch."""
    if view.stretch is None:
        return values
    if values.dtype == np.uint8:
        stretch = view.stretch[:1] if len(set(view.stretch)) == 1 else view.stretch  # one table is twice as fast
        return cv2.LUT(values, _table(stretch, view.gamma, 2**8)[None])
    if values.dtype == np.uint16:
        tables = _table(view.stretch, view.gamma, 2**16).T
        return cv2.merge([table.take(band) for table, band in zip(tables, cv2.split(values), strict=True)])
    return _stretched(values, view.stretch, view.gamma)


@lru_cache(maxsize=8)
def _table(stretch: Stretch, gamma: float, levels: int) -> Array:
    """Return (levels, bands): the byte for every value."""
    return _stretched(np.arange(levels).repeat(len(stretch)).reshape(levels, -1), stretch, gamma)


def _stretched(values: Array, stretch: Stretch, gamma: float) -> Array:
    pixels = np.empty(values.shape, np.uint8)
    is_imagery = has_imagery(values)
    for band, (low, high) in enumerate(stretch):
        with np.errstate(over="ignore"):  # fill values lie at the ends of their type
            share = np.fmin(np.fmax((values[..., band].astype(np.float32) - low) / (high - low), 0), 1)
        pixels[..., band] = (share**gamma * 254 + 1.5) * is_imagery
    return pixels
