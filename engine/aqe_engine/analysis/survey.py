"""A review laid out on a flat map in metres: its boxes, the ground that it saw, and its imagery."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import geopandas
import numpy as np
import pyproj
import shapely
from affine import Affine

from aqe_contract import schema
from aqe_contract.changes import period
from aqe_contract.classes import class_key
from aqe_engine.analysis.coverage import Coverage
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array, from_rectangles
from aqe_engine.geometry.ground import is_on_earth, reproject
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.plan import gsd_for_class
from aqe_engine.reporting import Silence
from aqe_engine.store import surveys
from aqe_engine.store.reader import RecordedRun, open_raster, read_runs

_OPEN_RASTERS = 32


@dataclass(frozen=True)
class Plane:
    """Axes that point east and north, with angles true, so that a box is a rectangle whatever its review's CRS.

    A site grid, or the pixels of a picture without a CRS, are such a plane already.
    """

    crs: str | None

    @classmethod
    def around(cls, scene: Scene) -> Self:
        if not scene.output_crs or not is_on_earth(scene.output_crs):
            return cls(scene.output_crs)
        lon, lat = reproject(np.array(scene.output_centre), scene.output_crs, "EPSG:4326")
        return cls(pyproj.CRS(proj="stere", lon_0=lon, lat_0=lat, datum="WGS84").to_wkt())

    @property
    def is_in_metres(self) -> bool:
        return bool(self.crs and pyproj.CRS(self.crs).axis_info[0].unit_conversion_factor == 1)

    def holds(self, crs: str | None) -> bool:
        if not crs or not self.crs:
            return crs == self.crs
        return (is_on_earth(crs) and is_on_earth(self.crs)) or pyproj.CRS(crs) == pyproj.CRS(self.crs)

    def from_crs(self, points: Array, crs: str | None) -> Array:
        return reproject(points, crs, self.crs) if crs and self.crs and is_on_earth(crs) else points

    def to_crs(self, points: Array, crs: str | None, near: tuple[float, float]) -> Array:
        return reproject(points, self.crs, crs, near) if crs and self.crs and is_on_earth(crs) else points

    def from_grid(self, points: Array, scene: Scene) -> Array:
        return self.from_crs(transformed(points, scene.transform), scene.crs)

    def to_grid(self, points: Array, scene: Scene) -> Array:
        points = self.to_crs(points, scene.crs, scene.transform @ (scene.width / 2, scene.height / 2))
        return transformed(points, ~scene.transform)


class Raster(NamedTuple):
    """One of a review's rasters, and the numbers of its runs."""

    scene: Scene
    runs: list[int]
    footprint: shapely.Geometry


class Survey:
    """An open review. `layer` is its detections as they are stored, the rejected ones too."""

    def __init__(self, path: Path, named_rasters: Sequence[str] = (), plane: Plane | None = None) -> None:
        self.path = path
        self.named_rasters = named_rasters
        self.runs = read_runs(path)
        if not self.runs:
            raise AqeError(f"{path} does not say which raster it belongs to. Detect again.")
        self.date = period([run.date for run in self.runs.values()])
        self.searches = surveys.read_searches(path)
        runs_of: dict[str, list[int]] = {}
        for number, run in sorted(self.runs.items()):
            runs_of.setdefault(run.source, []).append(number)
        scenes = [
            open_finest(path, self.runs[last], self.searches[last], named_rasters) for *_, last in runs_of.values()
        ]
        self.plane = plane or Plane.around(scenes[0])
        if not all(self.plane.holds(scene.crs) for scene in scenes):
            raise AqeError(f"{path.name} cannot be laid over the other review. Give both rasters a CRS on Earth.")
        self.rasters = [
            Raster(scene, numbers, self._footprint(scene))
            for scene, numbers in zip(scenes, runs_of.values(), strict=True)
        ]
        self.pixel = max(math.sqrt(each.footprint.area / each.scene.outline.area) for each in self.rasters)
        self.layer = surveys.read_box_layer(path, schema.DETECTIONS)
        self.crs: str | None = self.layer.crs.to_wkt() if self.plane.crs and self.layer.crs else None
        self._bounds = shapely.bounds([raster.footprint for raster in self.rasters])
        self._open: set[Scene] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_rasters()

    @cached_property
    def footprint(self) -> shapely.Geometry:
        return shapely.union_all([raster.footprint for raster in self.rasters])

    def boxes(self, layer: geopandas.GeoDataFrame) -> Array:
        """Return rows of this review as boxes on the plane, with the longer side first."""
        shapes = layer.geometry.to_numpy().copy()
        is_redrawn = shapely.get_num_coordinates(shapes) != 5
        shapes[is_redrawn] = shapely.oriented_envelope(shapely.buffer(shapes[is_redrawn], 1e-9))
        rings = shapely.get_coordinates(shapes).reshape(-1, 5, 2)
        return from_rectangles(self.plane.from_crs(rings[:, :4], self.crs))

    def to_own_crs(self, points: Array) -> Array:
        """Return points of the plane in the review's CRS, on its side of the antimeridian."""
        return self.plane.to_crs(points, self.crs, self.rasters[0].scene.output_centre)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.path, self.named_rasters, Silence())

    @cached_property
    def seen(self) -> shapely.Geometry:
        """The ground that a model or the analyst looked at, for any class."""
        grounds = {*self.coverage.searched.values(), *self.coverage.checked.values()}
        return shapely.union_all(self.on_plane(np.array(list(grounds), object)))

    def on_plane(self, shapes: Array) -> Array:
        """Return polygons of the review's CRS, whose long edges bend on the way."""
        shapes = shapely.segmentize(shapes, np.fmax(shapely.length(shapes) / 64, 1e-9))
        return shapely.make_valid(shapely.transform(shapes, lambda points: self.plane.from_crs(points, self.crs)))

    def saw(self, points: Array, names: Array) -> Array:
        """Tell whether a model or the analyst looked at each point for the class of that name."""
        points = self.to_own_crs(points)
        was_seen = np.zeros(len(points), bool)
        for name in set(names):
            for ground in (self.coverage.searched[class_key(name)], self.coverage.checked[class_key(name)]):
                shapely.prepare(ground)
                was_seen[names == name] |= shapely.contains_xy(ground, *points[names == name].T)
        return was_seen

    def runs_at(self, points: Array) -> Array:
        """Return the latest run of a raster that holds each point, or 0 where none does."""
        point, raster = shapely.STRtree([each.footprint for each in self.rasters]).query(
            shapely.points(points), "within"
        )
        runs = np.zeros(len(points), int)
        runs[point] = np.array([each.runs[-1] for each in self.rasters])[raster]
        return runs

    def picture(self, centre: Array, width: int, height: int, pixel: float) -> Array:
        """Return (height, width, 3) bytes of the ground with north up, black where there is no imagery."""
        picture = np.zeros((height, width, 3), np.uint8)
        origin = np.asarray(centre) + np.array([-width, height]) * pixel / 2
        step = np.array([pixel, -pixel])
        starts = np.floor((self._bounds[:, [0, 3]] - origin) / step).clip(0, (width, height)).astype(int)
        stops = np.ceil((self._bounds[:, [2, 1]] - origin) / step).clip(0, (width, height)).astype(int)
        for index in np.flatnonzero((stops > starts).all(1)):
            left, top = starts[index]
            right, bottom = stops[index]
            corners = origin + step * np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            part = self._warped(self.rasters[index].scene, corners, right - left, bottom - top)
            place = picture[top:bottom, left:right]
            np.maximum(place, part, out=place)  # two rasters that meet each fade to black along the seam
        return picture

    def _warped(self, scene: Scene, corners: Array, width: int, height: int) -> Array:
        if scene not in self._open and len(self._open) >= _OPEN_RASTERS:
            self._close_rasters()
        self._open.add(scene)
        on_grid = self.plane.to_grid(corners, scene)
        reduction = max(1, int(math.dist(on_grid[0], on_grid[1]) / width + 0.01))
        on_grid = on_grid / reduction
        start = np.floor(on_grid.min(0)).astype(int) - 2
        size = np.ceil(on_grid.max(0)).astype(int) + 2 - start
        window = scene.read(int(start[0]), int(start[1]), int(size[0]), int(size[1]), reduction)
        # OpenCV counts from the centre of the first pixel.
        source = (on_grid - start - 0.5).astype(np.float32)
        target = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32) - 0.5
        warp = cv2.getPerspectiveTransform(source, target)
        return cv2.warpPerspective(window, warp, (int(width), int(height)), flags=cv2.INTER_CUBIC)

    def _footprint(self, scene: Scene) -> shapely.Geometry:
        outline = scene.outline.segmentize(scene.outline.length / 64)
        return shapely.transform(outline, lambda points: self.plane.from_grid(points, scene))

    def _close_rasters(self) -> None:
        while self._open:
            self._open.pop().close()


def open_finest(review: Path, run: RecordedRun, search: surveys.Search, named_rasters: Sequence[str]) -> Scene:
    """A run records the grid of its coarsest class, on which the others may be a few pixels long."""
    scene = open_raster(review, run, named_rasters)
    grids_m = (
        gsd_for_class(run.card, label, scene.native_m, search.gsd_m, is_picture=not scene.crs)
        for label in range(len(run.card.classes))
    )
    return scene.at(min(filter(None, grids_m), default=run.view.gsd_m))


def transformed(points: Array, t: Affine) -> Array:
    return points @ np.array([(t.a, t.d), (t.b, t.e)]) + (t.c, t.f)
