"""Choosing a raster's view: its bands, its coding, and the one stretch that brings the whole scene into 8 bits."""

import numpy as np
from msgspec.structs import replace
from rasterio import DatasetReader

from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.bands import choose_bands, holds_bytes
from aqe_engine.imagery.lightening import DARK_MEDIANS, GAMMA
from aqe_engine.imagery.sampling import sample_patches, sample_pixels
from aqe_engine.imagery.view import Coding, View, has_alpha, has_palette
from aqe_engine.imagery.vrt import is_negative
from aqe_engine.reporting import Reporter

_PERCENTILES = (0.5, 50, 99.5)
_DARK_BYTE = 64  # bytes that reach this are taken as they were meant; stretching them cost accuracy
_CODINGS: dict[tuple[str, ...], Coding] = {("cyan", "magenta", "yellow", "black"): "cmyk", ("Y", "Cb", "Cr"): "ycbcr"}


def choose_radiometry(
    dataset: DatasetReader, name: str, bands: tuple[int, ...] | None, report: Reporter, *, lighten: bool = True
) -> View:
    """Return a view with the bands, the stretch and the trust in the mask that suit a raster."""
    if "complex" in dataset.dtypes[0]:
        raise RasterError(f"{name} holds complex numbers, as radar does. The models need optical imagery.")
    if bands is not None and (len(bands) not in (1, 3) or not all(1 <= band <= dataset.count for band in bands)):
        asked = ",".join(map(str, bands))
        raise RasterError(f"{name} cannot show bands {asked}. Give one band or three, from 1 to {dataset.count}.")
    masked = not is_alpha_imagery(dataset)
    if not masked:
        report.note(f"{name}: the band tagged as alpha holds imagery, so it hides nothing.")
    tags = tuple(tag.name for tag in dataset.colorinterp)
    if not bands and (coding := _CODINGS.get(tags[:4]) or _CODINGS.get(tags[:3])):
        view = View((1, 2, 3), masked=masked, coding=coding)
    else:
        bands = bands or choose_bands(dataset, name, dataset.count - (masked and has_alpha(dataset)), report)
        bands = bands[:1] if has_palette(dataset, bands[0]) else bands
        view = View(bands, masked=masked, coding="negative" if is_negative(dataset) else None)
    return _with_stretch(replace(view, local_gamma=lighten), sample_pixels(dataset, view), holds_bytes(dataset))


def is_alpha_imagery(dataset: DatasetReader) -> bool:
    """A true alpha band is nearly all clear or opaque; near infrared takes every value."""
    if not has_alpha(dataset):
        return False
    alpha = np.concatenate([patch.ravel() for patch in sample_patches(dataset, View((dataset.count,), masked=False))])
    alpha = alpha[alpha > 0]
    return bool(alpha.size and (alpha < alpha.max()).mean() > 0.5)


def _with_stretch(view: View, values: Array, is_bytes: bool) -> View:
    needs_none = values.dtype == np.uint8
    if not len(values):
        return view if needs_none else replace(view, stretch=((0.0, 1.0),) * values.shape[1])
    lows, medians, highs = np.percentile(values, _PERCENTILES, axis=0)
    is_balanced = is_bytes and highs.max() >= _DARK_BYTE
    if is_balanced:
        lows = np.zeros_like(lows)
        highs = np.full_like(highs, 255)
    # Open sea or bare sand has next to no range, and stretching it fully would turn noise into objects.
    highs = np.maximum(highs, lows + np.maximum(0.5 * np.abs(highs), 1e-12))
    gamma = round(float(np.interp(np.mean((medians - lows) / (highs - lows)), DARK_MEDIANS, (GAMMA, 1))), 2)
    gamma = gamma if view.local_gamma else 1.0
    if needs_none and is_balanced and gamma == 1:
        return view
    return replace(view, stretch=tuple(zip(lows.tolist(), highs.tolist(), strict=True)), gamma=gamma)
