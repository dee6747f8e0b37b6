"""A sample of a raster's ordinary ground, at a cost that hardly grows with the raster."""

import numpy as np
from rasterio import DatasetReader
from rasterio.enums import Resampling
from rasterio.windows import Window, union

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.coverage import data_windows
from aqe_engine.imagery.view import View, has_imagery, read_values

_PATCH_PX = 128
_PATCHES_A_SIDE = 6
_PATCHES = _PATCHES_A_SIDE**2
_SMALL_PX = 2 * _PATCH_PX * _PATCHES_A_SIDE
_MOST_PIXELS = 50_000
_FILL_SHARE = 0.002
_CELL_PX = 4
_SMOOTH = 0.08  # a cell's range, as a share of its brightness
_CLOUD_RATIO = 1.2  # times the brightest textured ground
_CLOUD_SHARE = 0.02  # less than this is a few white roofs


def sample_pixels(dataset: DatasetReader, view: View) -> Array:
    """Return (n, bands) pixels from all over the imagery, without any collar or cloud."""
    patches = sample_patches(dataset, view)
    values = np.concatenate([patch[has_imagery(patch)] for patch in patches])
    values = values[:: 1 + len(values) // _MOST_PIXELS]
    if not len(values):
        return values
    values = _without_fill(values)
    is_ground = values.mean(1) < _cloud_level(patches)
    return values[is_ground] if is_ground.any() else values


def sample_patches(dataset: DatasetReader, view: View) -> list[Array]:
    """Return (height, width, bands) pieces of a raster, with every second pixel or fewer."""

    def read(window: Window, side: int) -> Array:
        shape = min(window.height, side), min(window.width, side)
        return read_values(dataset, view, window, shape, Resampling.nearest)

    whole = Window(0, 0, dataset.width, dataset.height)
    if min(dataset.shape) <= _SMALL_PX:
        return [read(whole, 384)]
    tops, lefts = (np.linspace(0, size - _PATCH_PX, 2 * _PATCHES_A_SIDE + 1)[1::2] for size in dataset.shape)
    patches = [read(Window(int(x), int(y), _PATCH_PX, _PATCH_PX), _PATCH_PX // 2) for y in tops for x in lefts]
    if sum(map(_is_ground, patches)) >= _PATCHES / 2:
        return patches

    # The imagery is a strip or an island, which the patches say too little about.
    stored = data_windows(dataset) or [whole]
    if (extent := union(stored)).width * extent.height <= 4 * sum(each.width * each.height for each in stored):
        return [read(extent, 1024)]
    return [read(window, 256) for window in stored[:: 1 + len(stored) // (2 * _PATCHES)]]


def _is_ground(patch: Array) -> bool:
    """A patch that is all of one value is a collar, whatever the value."""
    return bool(has_imagery(patch).any() and (patch != patch[0, 0]).any())


def _without_fill(values: Array) -> Array:
    """Leave out an undeclared collar: many pixels of the lowest or the highest value, far from all the rest."""
    for extreme in (np.min, np.max):
        band = values[:, 0].astype(float)
        is_fill = band == extreme(band)
        if _FILL_SHARE < is_fill.mean() < 1:
            gap = np.percentile(np.abs(band[~is_fill] - extreme(band)), 1)
            spread = np.ptp(np.percentile(band[~is_fill], (25, 75)))
            if spread and gap > spread / 4:
                values = values[~is_fill]
    return values


def _cloud_level(patches: list[Array]) -> float:
    """Return the brightness above which there is only cloud, or infinity. Cloud is smooth, and brighter than ground."""
    cells = np.concatenate([_cells(patch) for patch in patches])
    darkest = cells.min(1)
    brightest = cells.max(1)
    is_smooth = brightest - darkest < _SMOOTH * brightest
    if not len(cells) or is_smooth.mean() > 0.95:
        return np.inf
    # A cell on a cloud's edge is not smooth, but its darkest pixel is ground's.
    top = float(np.percentile(darkest[~is_smooth], 98))
    is_cloud = is_smooth & (darkest > _CLOUD_RATIO * top)
    if is_cloud.mean() < _CLOUD_SHARE:
        return np.inf
    return max(_CLOUD_RATIO * top, float(np.percentile(darkest[is_cloud], 2)) / _CLOUD_RATIO)


def _cells(patch: Array) -> Array:
    """Return (n, pixels a cell): the brightness in each small square that is all imagery."""
    rows, columns = (side // _CELL_PX for side in patch.shape[:2])
    patch = patch[: rows * _CELL_PX, : columns * _CELL_PX]
    brightness = np.where(has_imagery(patch), patch.mean(2, dtype=float), np.nan)
    cells = brightness.reshape(rows, _CELL_PX, columns, _CELL_PX).swapaxes(1, 2).reshape(-1, _CELL_PX**2)
    return cells[np.isfinite(cells).all(1)]
