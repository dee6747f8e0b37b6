"""Which bands to show the model, and the one stretch that brings a whole scene into 8 bits."""

import numpy as np
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.view import Stretch, View
from aqe_engine.reporting import Reporter

_PERCENTILES = (0.5, 99.5)
_DARK_BYTE = 128
_PATCH_PX, _PATCHES_A_SIDE = 128, 6
_ENOUGH_PIXELS = 10_000


def choose_radiometry(dataset: DatasetReader, name: str, bands: tuple[int, ...] | None, report: Reporter) -> View:
    """Return a view with the bands, the stretch and the trust in the mask that suit a raster."""
    if "complex" in dataset.dtypes[0]:
        raise RasterError(f"{name} holds complex numbers, as radar does. The models need optical imagery.")
    if bands is None:
        bands = _choose_bands(dataset, name, report)
    elif len(bands) not in (1, 3) or not all(1 <= band <= dataset.count for band in bands):
        asked = ",".join(map(str, bands))
        raise RasterError(f"{name} cannot show bands {asked}. Give one band or three, from 1 to {dataset.count}.")
    masked = not _is_alpha_imagery(dataset)
    if not masked:
        report.note(f"{name}: the band tagged as alpha holds imagery, so it hides nothing.")
    if dataset.colorinterp[bands[0] - 1] == ColorInterp.palette:
        return View(bands[:1], masked=masked)
    return View(bands, _choose_stretch(dataset, bands, masked), masked=masked)


def stretched(values: Array, stretch: Stretch) -> Array:
    """Return (..., bands) values as bytes from 1 to 255, which leaves 0 to mean no imagery."""
    pixels = np.empty(values.shape, np.uint8)
    for band, (low, high) in enumerate(stretch):
        scaled = (values[..., band].astype(np.float32) - low) * (255 / (high - low)) + 0.5
        pixels[..., band] = np.fmin(np.fmax(scaled, 1), 255)
    return pixels


def has_imagery(values: Array) -> Array:
    """Tell which (..., bands) pixels are neither NaN nor the all-zero of an undeclared collar."""
    bands = np.moveaxis(values, -1, 0)
    return np.logical_or.reduce([band != 0 for band in bands]) & np.logical_and.reduce([*map(np.isfinite, bands)])


def _choose_bands(dataset: DatasetReader, name: str, report: Reporter) -> tuple[int, ...]:
    colours = ("red", "green", "blue")
    descriptions = [(text or "").strip().lower() for text in dataset.descriptions]
    for tags in (descriptions, [tag.name for tag in dataset.colorinterp]):
        if set(colours) <= set(tags):
            return tuple(tags.index(colour) + 1 for colour in colours)
    if dataset.count <= 3:
        return (1, 2, 3) if dataset.count == 3 else (1,)
    # Aerial cameras write bytes with red first; satellites write more bits, in the order of wavelength.
    bands = (5, 3, 2) if dataset.count == 8 else (1, 2, 3) if dataset.dtypes[0] == "uint8" else (3, 2, 1)
    report.note(f"{name} does not name its bands. Taking {bands} as red, green and blue; --bands changes that.")
    return bands


def _is_alpha_imagery(dataset: DatasetReader) -> bool:
    """A true alpha band is nearly all clear or opaque; near infrared takes every value."""
    if MaskFlags.alpha not in dataset.mask_flag_enums[0]:
        return False
    alpha = _sample(dataset, (dataset.count,), masked=False)
    return bool(alpha.size and (alpha < alpha.max()).mean() > 0.5)


def _choose_stretch(dataset: DatasetReader, bands: tuple[int, ...], masked: bool) -> Stretch | None:
    values = _sample(dataset, bands, masked=masked)
    if not len(values):
        return None if values.dtype == np.uint8 else ((0.0, 1.0),) * len(bands)
    lows, highs = np.percentile(values[:: 1 + len(values) // (5 * _ENOUGH_PIXELS)], _PERCENTILES, axis=0)
    if values.dtype == np.uint8 and highs.max() >= _DARK_BYTE:
        return None
    # Open sea or bare sand has next to no range, and stretching it fully would turn noise into objects.
    highs = np.maximum(highs, lows + np.maximum(0.5 * np.abs(highs), 1e-12))
    return tuple(zip(lows.tolist(), highs.tolist(), strict=True))


def _sample(dataset: DatasetReader, bands: tuple[int, ...], *, masked: bool) -> Array:
    """Return (n, bands) pixels of imagery from all over the raster, at a cost that does not grow with it."""

    def read(window: Window | None, shape: tuple[int, int] | None = None) -> Array:
        pixels = dataset.read(bands, window=window, out_shape=shape, masked=masked)
        is_hidden = np.ma.getmaskarray(pixels).all(0).ravel()
        values = np.ma.getdata(pixels).reshape(len(bands), -1).T
        return values[has_imagery(values) & ~is_hidden]

    side = _PATCH_PX * _PATCHES_A_SIDE
    if min(dataset.shape) > 2 * side:
        tops, lefts = (np.linspace(0, size - _PATCH_PX, 2 * _PATCHES_A_SIDE + 1)[1::2] for size in dataset.shape)
        values = np.concatenate([read(Window(int(x), int(y), _PATCH_PX, _PATCH_PX)) for y in tops for x in lefts])
        if len(values) >= _ENOUGH_PIXELS:
            return values
    return read(None, (min(dataset.height, side), min(dataset.width, side)))
