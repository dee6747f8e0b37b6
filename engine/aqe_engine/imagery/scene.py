"""A raster seen through a view: the one reader that all pixels pass on their way to a network."""

import copy
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import cached_property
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
from aqe_engine.geometry.ground import on_ground
from aqe_engine.imagery.camera import camera_gsd
from aqe_engine.imagery.checksum import checksum
from aqe_engine.imagery.coverage import data_windows
from aqe_engine.imagery.dates import acquisition_date
from aqe_engine.imagery.files import dataset_name, file_states
from aqe_engine.imagery.lightening import Lightening
from aqe_engine.imagery.radiometry import choose_radiometry
from aqe_engine.imagery.remote import forget_downloads, is_remote
from aqe_engine.imagery.resampling import Span, nearest_step, resample, span
from aqe_engine.imagery.resolution import choose_gsd, is_same_gsd, suited_gsd
from aqe_engine.imagery.source import Source, naming_the_damage
from aqe_engine.imagery.view import View, has_palette, read_values, to_bytes
from aqe_engine.reporting import Reporter

_MAX_READERS = 64
_PIXELS_A_READ = 2**22
_WARP_SLACK_PX = 16  # a warp bends a window's edges, and resampling reaches beyond them


class Scene:
    """A grid of `width` x `height` square ground pixels, which any number of threads may read at once.

    `transform` takes the grid's pixel corners to `crs`, which is WKT, or None for a picture. Results belong in
    `output_crs`, the file's own; the two differ only where the file had to be warped. `output_centre` is the
    scene's middle there, which tells on which side of the antimeridian the file counts its longitudes.
    `native_m` is the longer side of the file's own pixels on the ground, where that is known.
    """

    def __init__(self, path: str | Path, view: View, source: Source | None = None) -> None:
        self.path = dataset_name(path)
        self.name = file_name(str(path))
        source = source or Source(self.path, view.crs, view.masked)
        dataset = source.dataset
        self._size = dataset.width, dataset.height
        self._dataset_transform = source.transform
        self._central_sides_m = source.pixel_m() if source.crs else None
        self._bytes_a_stripe = source.bytes_a_stripe()
        self._lay_grid(view, self._central_sides_m)
        self.crs: str | None = source.crs.to_wkt() if source.crs else None
        self.output_crs: str | None = source.output_crs.to_wkt() if source.output_crs else None
        self.output_centre = source.centre()
        # GDAL would average a palette's numbers, and leave out pixels by a mask that is not to be believed.
        self._may_average = view.masked and not has_palette(dataset, view.bands[0])
        self.has_overviews = self._may_average and bool(dataset.overviews(view.bands[0]))
        self._lightening = Lightening(view, *self._size) if view.local_gamma else None
        self._files = source.local_files()
        self.file_states = file_states(self._files)
        self._start_readers([source])

    def at(
        self, gsd_m: float | None, *, picture_m: float | None = None, sides_m: Sequence[float] | None = None
    ) -> Self:
        """Return the scene on a grid of another resolution or, with None, on its own pixels. That takes its open file.

        `picture_m` is the side of the pixels of a raster without a CRS. `sides_m` are those of one with a CRS, for a
        grid that is to be true somewhere other than at the centre.
        """
        view = replace(self.view, gsd_m=gsd_m, picture_m=None if self.crs else picture_m or self.view.picture_m)
        if view == self.view and not sides_m:
            return self
        other = copy.copy(self)
        other._lay_grid(view, sides_m or self._central_sides_m)
        other._start_readers(self._idle)
        self._start_readers([])
        return other

    def scale_to(self, other: "Scene") -> Array:
        """Return the factors that take this grid's x and y to those of another grid of the same raster."""
        return np.array([own / theirs for own, theirs in zip(self._step, other._step, strict=True)], float)

    def moved_to(self, other: "Scene", geometry: shapely.Geometry) -> shapely.Geometry:
        """Return a geometry of this grid on another grid of the same raster."""
        return shapely.transform(geometry, lambda points: points * self.scale_to(other))

    def pixel_sides_m(self, points: Array) -> Array:
        """Return the ground width and height of the file's own pixels at (n, 2) points of a grid that has a CRS."""
        t = self._dataset_transform
        origins = np.column_stack(self.transform @ tuple(points.T))
        sides = np.broadcast_to([(t.a, t.d), (t.b, t.e)], (len(points), 2, 2))
        return np.linalg.norm(on_ground(str(self.crs), origins, sides), axis=2)

    def data_bounds(self) -> Array | None:
        """Return (n, 4) bounds on the grid outside which there is no data, or None if there may be some anywhere."""
        bounds = self._data_bounds
        return None if bounds is None else bounds / np.array(self._step * 2, float)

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
            part = resample(self._read_bytes(x, y), x, y)
            is_grey = part.shape[2:] != (3,)
            pixels[first - top : last - top, x0 - left : x1 - left] = cv2.merge([part] * 3) if is_grey else part
        return pixels

    def to_file_pixels(self, points: Array) -> Array:
        """Return (..., 2) points of the grid in the file's own pixels."""
        with self._source() as source:
            return source.to_file_pixels(points.reshape(-1, 2) * np.array(self._step, float)).reshape(points.shape)

    def from_file_pixels(self, points: Array) -> Array:
        """Undo `to_file_pixels`. That is affine or, for a warped file, so nearly that a few corrections converge."""
        origin, right, down = self.to_file_pixels(np.array([(0, 0), (self.width, 0), (0, self.height)], float))
        to_grid = np.linalg.inv([(right - origin) / self.width, (down - origin) / self.height])
        on_grid = (points - origin) @ to_grid
        for _ in range(4):
            on_grid += (points - self.to_file_pixels(on_grid)) @ to_grid
        return on_grid

    @property
    def camera_m(self) -> float | None:
        """The side of the file's pixels on the ground, if its camera recorded enough to tell."""
        with self._source() as source:
            return camera_gsd(source.file)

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
        has_changed = file_states(self._files) != self.file_states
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

    def _lay_grid(self, view: View, sides_m: Sequence[float] | None) -> None:
        sides_m = [view.picture_m] * 2 if view.picture_m else sides_m
        self.view = view
        self.native_m = max(sides_m) if sides_m else None
        self._step = (Fraction(1), Fraction(1))  # the dataset's pixels in one of the grid's
        if view.gsd_m and sides_m:
            x, y = (nearest_step(1 if is_same_gsd(view.gsd_m, m) else view.gsd_m / m) for m in sides_m)
            self._step = (x, y)
        self.width, self.height = (max(1, size // step) for size, step in zip(self._size, self._step, strict=True))
        self.outline = shapely.box(0, 0, self.width, self.height)
        self.transform: Affine = self._dataset_transform @ Affine.scale(*map(float, self._step))
        self.cached_bytes_a_row = math.ceil(self._bytes_a_stripe * self._step[1])

    @cached_property
    def _data_bounds(self) -> Array | None:
        """In the dataset's pixels, so that they hold on every grid."""
        with self._source() as source:
            windows = data_windows(source.file)
            is_turned = not source.crs and source.dataset is not source.file  # by its EXIF, unlike its blocks
            if is_turned or windows is None or windows == [Window(0, 0, source.file.width, source.file.height)]:
                return None
        left, top, width, height = np.reshape([window.flatten() for window in windows], (-1, 4)).T
        corners = np.transpose([(x, y) for x in (left, left + width) for y in (top, top + height)], (2, 0, 1))
        corners = self.from_file_pixels(corners) * np.array(self._step, float)
        return np.hstack([corners.min(1) - _WARP_SLACK_PX, corners.max(1) + _WARP_SLACK_PX])

    def _start_readers(self, sources: list[Source]) -> None:
        # A striped file decodes whole rows, so its readers share one handle, and with it GDAL's cache.
        self._idle: list[Source] = sources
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

    def _read_bytes(self, x: Span, y: Span) -> Array:
        window = Window(x.start, y.start, x.stop - x.start, y.stop - y.start)
        values = self._read_values(window, (y.averaged, x.averaged), Resampling.average)
        if self._lightening:
            return self._lightening.to_bytes(values, window, self._read_values)
        return to_bytes(values, self.view)

    def _read_values(self, window: Window, shape: tuple[int, int], how: Resampling = Resampling.nearest) -> Array:
        with self._source() as source, naming_the_damage(source, window):
            return read_values(source.dataset, self.view, window, shape, how)


def open_scene(
    path: str | Path,
    suits_m: tuple[float, float] | None = None,
    *,
    bands: tuple[int, ...] | None = None,
    gsd_m: float | None = None,
    crs: str | None = None,
    lighten: bool = True,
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
            view = choose_radiometry(source.file, name, bands, report, lighten=lighten)
            view = replace(view, checksum=checksum(source.file))
        if source.crs:
            gsd_m = choose_gsd(name, max(source.pixel_m()), suits_m, gsd_m, report)
        else:
            report.warning(_unplaced(name, source, crs) + ("" if gsd_m else " --gsd states the size of its pixels."))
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
