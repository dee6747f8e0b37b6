"""A raster seen through a view: the one reader that all pixels pass on their way to a network."""

import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import shapely
from affine import Affine
from msgspec.structs import replace
from rasterio.enums import Resampling
from rasterio.windows import Window

from aqe_contract.addresses import file_name
from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.checksum import checksum
from aqe_engine.imagery.dates import acquisition_date
from aqe_engine.imagery.files import dataset_name, file_states, forget_downloads, is_remote
from aqe_engine.imagery.radiometry import choose_radiometry
from aqe_engine.imagery.resampling import Span, nearest_step, resample, span
from aqe_engine.imagery.resolution import choose_gsd, is_same_gsd, suited_gsd
from aqe_engine.imagery.source import Source, naming_the_damage
from aqe_engine.imagery.view import View, has_palette, read_values, to_bytes
from aqe_engine.reporting import Reporter

_MAX_READERS = 64
_PIXELS_A_READ = 2**22


class Scene:
    """A grid of `width` x `height` square ground pixels, which any number of threads may read at once.

    `transform` takes the grid's pixel corners to `crs`, which is WKT, or None for a picture. Results belong in
    `output_crs`, the file's own; the two differ only where the file had to be warped. `output_centre` is the
    scene's middle there, which tells on which side of the antimeridian the file counts its longitudes.
    """

    def __init__(self, path: str | Path, view: View, source: Source | None = None) -> None:
        self.path = dataset_name(path)
        self.name = file_name(str(path))
        self.view = view
        source = source or Source(self.path, view.crs, view.masked)
        dataset = source.dataset
        self._step = (Fraction(1), Fraction(1))  # the dataset's pixels in one of the grid's
        if view.gsd_m and (source.crs or view.picture_m):
            sides_m = [view.picture_m] * 2 if view.picture_m else source.pixel_m()
            x, y = (nearest_step(1 if is_same_gsd(view.gsd_m, m) else view.gsd_m / m) for m in sides_m)
            self._step = (x, y)
        self._size = dataset.width, dataset.height
        self.width, self.height = (max(1, size // step) for size, step in zip(self._size, self._step, strict=True))
        self.outline = shapely.box(0, 0, self.width, self.height)
        self.transform: Affine = source.transform @ Affine.scale(*map(float, self._step))
        self.crs: str | None = source.crs.to_wkt() if source.crs else None
        self.output_crs: str | None = source.output_crs.to_wkt() if source.output_crs else None
        self.output_centre = source.centre()
        # GDAL would average a palette's numbers, and leave out pixels by a mask that is not to be believed.
        self._may_average = view.masked and not has_palette(dataset, view.bands[0])
        self.has_overviews = self._may_average and bool(dataset.overviews(view.bands[0]))
        self.cached_bytes_a_row = math.ceil(source.bytes_a_stripe() * self._step[1])
        self._files = source.local_files()
        self._file_states = file_states(self._files)
        self._start_readers([source])

    def read(self, left: int, top: int, width: int, height: int, reduction: int = 1) -> Array:
        """Return a window as (height, width, 3) bytes, black where there is no imagery and beyond the edges.

        With a `reduction`, the window is on a grid whose pixels are that many times larger.
        """
        pixels = np.zeros((height, width, 3), np.uint8)
        x0 = max(left, 0)
        y0 = max(top, 0)
        x1 = min(left + width, self.width // reduction)
        y1 = min(top + height, self.height // reduction)
        if x1 <= x0:
            return pixels
        x_step, y_step = (step * reduction for step in self._step)
        x = span(x0, x1, x_step, self._size[0], may_average=self._may_average)
        rows = max(32, int(_PIXELS_A_READ * (x.stop - x.start) / (x.averaged**2 * y_step)))
        for first in range(y0, y1, rows):
            last = min(first + rows, y1)
            y = span(first, last, y_step, self._size[1], may_average=self._may_average)
            part = resample(to_bytes(self._read_values(x, y), self.view), x, y)
            is_grey = part.shape[2:] != (3,)
            pixels[first - top : last - top, x0 - left : x1 - left] = cv2.merge([part] * 3) if is_grey else part
        return pixels

    def to_file_pixels(self, points: Array) -> Array:
        """Return (..., 2) points of the grid in the file's own pixels."""
        with self._source() as source:
            return source.to_file_pixels(points.reshape(-1, 2) * np.array(self._step, float)).reshape(points.shape)

    @property
    def date(self) -> str | None:
        """The day on which the imagery was taken, if the file says."""
        with self._source() as source:
            return acquisition_date(source.file)

    def checksum(self) -> str:
        """Return the checksum of the file as it is now."""
        with self._source() as source, naming_the_damage(source, Window(0, 0, *self._size)):
            return checksum(source.file)

    def check_unchanged(self) -> None:
        """Raise if the raster has been written to since it was opened, as its boxes would then be of two pictures."""
        has_changed = file_states(self._files) != self._file_states
        if is_remote(self.path) and self.view.checksum:
            self.close()
            forget_downloads(self.path)
            has_changed |= self.checksum() != self.view.checksum
        if has_changed:
            raise RasterError(f"{self.path} changed while it was being searched. Run again once it is complete.")

    def close(self) -> None:
        """Release the file. A later read opens it again."""
        while self._idle:
            self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_idle", "_turns")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_readers([])

    def _start_readers(self, sources: list[Source]) -> None:
        # A striped file decodes whole rows, so its readers share one handle, and with it GDAL's cache.
        self._idle = sources
        self._turns = threading.Semaphore(1 if self.cached_bytes_a_row else _MAX_READERS)

    @contextmanager
    def _source(self) -> Iterator[Source]:
        with self._turns:
            try:
                source = self._idle.pop()
            except IndexError:
                source = Source(self.path, self.view.crs, self.view.masked)
            try:
                yield source
            finally:
                self._idle.append(source)

    def _read_values(self, x: Span, y: Span) -> Array:
        window = Window(x.start, y.start, x.stop - x.start, y.stop - y.start)
        with self._source() as source, naming_the_damage(source, window):
            return read_values(source.dataset, self.view, window, (y.averaged, x.averaged), Resampling.average)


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

    For a raster without a CRS, `gsd_m` states how large its own pixels are; without that it is never resampled.
    """
    report = report or Reporter()
    name = file_name(str(path))
    forget_downloads(str(path))
    source = Source(dataset_name(path), crs)
    try:
        with naming_the_damage(source, Window(0, 0, source.dataset.width, source.dataset.height)):
            view = choose_radiometry(source.file, name, bands, report)
            view = replace(view, checksum=checksum(source.file))
        if source.crs:
            gsd_m = choose_gsd(name, max(source.pixel_m()), suits_m, gsd_m, report)
        else:
            report.warning(_unplaced(name, source, crs))
            view = replace(view, picture_m=gsd_m)
            gsd_m = gsd_m and suited_gsd(name, gsd_m, suits_m, report)
    except RasterError:
        with closing(source):
            raise
    if not view.masked:
        source.close()
        source = Source(source.path, crs, masked=False)
    return Scene(path, replace(view, gsd_m=gsd_m, crs=crs), source)


def _unplaced(name: str, source: Source, crs: str | None) -> str:
    if not source.file.transform.is_identity:
        return f"{name} has no CRS, so its boxes have no ground measures. Name one with --crs."
    unused = " --crs alone cannot place it." if crs else ""
    return f"{name} has no georeferencing, so its boxes are in pixel coordinates.{unused}"
