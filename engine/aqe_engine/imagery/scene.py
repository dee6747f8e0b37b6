"""A raster seen through a view: the one reader that all pixels pass on their way to a network."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from affine import Affine
from msgspec.structs import replace
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.radiometry import choose_radiometry, has_imagery, stretched
from aqe_engine.imagery.resolution import choose_gsd, is_same_gsd
from aqe_engine.imagery.source import Source, dataset_name
from aqe_engine.imagery.view import View
from aqe_engine.reporting import Reporter

_MAX_READERS = 64


class Scene:
    """A grid of `width` x `height` square ground pixels, which any number of threads may read at once.

    `transform` takes the grid's pixel corners to `crs`, which is WKT, or None for a picture. Results belong in
    `output_crs`, the file's own; the two differ only where the file had to be warped.
    """

    def __init__(self, path: str | Path, view: View, source: Source | None = None) -> None:
        self.path, self.name, self.view = dataset_name(path), Path(path).name, view
        source = source or Source(self.path, view.crs)
        dataset = source.dataset
        self._step = (1.0, 1.0)  # the dataset's pixels in one of the grid's
        if source.crs and view.gsd_m:
            x, y = (1.0 if is_same_gsd(view.gsd_m, m) else view.gsd_m / m for m in _pixel_m(source))
            self._step = (x, y)
        self.width = max(1, int(dataset.width / self._step[0] + 1e-6))
        self.height = max(1, int(dataset.height / self._step[1] + 1e-6))
        self.transform: Affine = source.transform @ Affine.scale(*self._step)
        self.crs: str | None = source.crs.to_wkt() if source.crs else None
        self.output_crs: str | None = source.output_crs.to_wkt() if source.output_crs else None

        # A striped file decodes whole rows, so its readers share one handle, and with it GDAL's cache.
        file = source.file
        is_striped = file.block_shapes[0][1] == file.width
        row_bytes = file.width * file.count * np.dtype(file.dtypes[0]).itemsize * self._step[1]
        self.cached_bytes_a_row = math.ceil(row_bytes) if is_striped else 0
        self._turns = threading.Semaphore(1 if is_striped else _MAX_READERS)
        self._idle = [source]

    def read(self, left: int, top: int, width: int, height: int, reduction: int = 1) -> Array:
        """Return a window as (height, width, 3) bytes, black where there is no imagery and beyond the edges.

        With a `reduction`, the window is on a grid whose pixels are that many times larger.
        """
        pixels = np.zeros((height, width, 3), np.uint8)
        x0, y0 = max(left, 0), max(top, 0)
        x1, y1 = min(left + width, self.width // reduction), min(top + height, self.height // reduction)
        if x1 > x0 and y1 > y0:
            dx, dy = (step * reduction for step in self._step)
            window = Window(x0 * dx, y0 * dy, (x1 - x0) * dx, (y1 - y0) * dy)
            with self._source() as source, _naming_the_place(self.path, window):
                self._fill(pixels[y0 - top : y1 - top, x0 - left : x1 - left], source.dataset, window)
        return pixels

    def to_file_pixels(self, points: Array) -> Array:
        """Return (..., 2) points of the grid in the file's own pixels."""
        with self._source() as source:
            return source.to_file_pixels(points.reshape(-1, 2) * self._step).reshape(points.shape)

    def close(self) -> None:
        """Release the file. A later read opens it again."""
        while self._idle:
            self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scene, (self.path, self.view)

    @contextmanager
    def _source(self) -> Iterator[Source]:
        with self._turns:
            try:
                source = self._idle.pop()
            except IndexError:
                source = Source(self.path, self.view.crs)
            try:
                yield source
            finally:
                self._idle.append(source)

    def _fill(self, pixels: Array, dataset: DatasetReader, window: Window) -> None:
        bands, shape = self.view.bands, pixels.shape[:2]
        is_palette = dataset.colorinterp[bands[0] - 1] == ColorInterp.palette
        how = Resampling.cubic if window.width < 2 * shape[1] else Resampling.average
        is_ready = len(bands) == 3 and self.view.stretch is None
        values = pixels if is_ready else np.empty((*shape, len(bands)), dataset.dtypes[bands[0] - 1])
        out = values.transpose(2, 0, 1)
        dataset.read(bands, out=out, window=window, resampling=Resampling.nearest if is_palette else how)
        if is_palette:
            colours = dataset.colormap(bands[0])
            pixels[:] = np.array([colours[i][:3] for i in range(len(colours))], np.uint8)[values[..., 0]]
        elif self.view.stretch:
            pixels[:] = stretched(values, self.view.stretch)
            pixels[~has_imagery(values)] = 0
        elif not is_ready:
            pixels[:] = values
        if self.view.masked and MaskFlags.all_valid not in dataset.mask_flag_enums[bands[0] - 1]:
            pixels[~dataset.read_masks(bands, out_shape=shape, window=window).any(0)] = 0


def open_scene(
    path: str | Path,
    suits_m: tuple[float, float] | None = None,
    *,
    bands: tuple[int, ...] | None = None,
    gsd_m: float | None = None,
    crs: str | None = None,
    report: Reporter | None = None,
) -> Scene:
    """Open a raster, choosing whatever is not given for a model that suits the resolutions `suits_m`.

    A picture without georeferencing is never resampled; for it, `gsd_m` states how large its pixels are.
    """
    report, name, source = report or Reporter(), Path(path).name, Source(dataset_name(path), crs)
    try:
        with _naming_the_place(path, None):
            view = choose_radiometry(source.file, name, bands, report)
        if source.crs:
            gsd_m = choose_gsd(name, min(_pixel_m(source)), suits_m, gsd_m, report)
        elif source.file.transform.is_identity:
            report.warning(f"{name} has no georeferencing, so its boxes are in pixel coordinates.")
        else:
            report.warning(f"{name} has no CRS, so its boxes have no ground measures. Name one with --crs.")
    except RasterError:
        with closing(source):
            raise
    return Scene(path, replace(view, gsd_m=gsd_m, crs=crs), source)


def _pixel_m(source: Source) -> list[float]:
    return np.hypot(*source.pixel_on_ground().T).tolist()


@contextmanager
def _naming_the_place(path: str | Path, window: Window | None) -> Iterator[None]:
    try:
        yield
    except RasterioIOError as error:
        place = f" near column {window.col_off:.0f}, row {window.row_off:.0f}" if window else ""
        cause = str(error.__cause__ or error).rstrip(".")
        raise RasterError(f"{path} is damaged or incomplete{place} ({cause}). Fetch the file again.") from error
