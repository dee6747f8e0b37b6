"""The ground that a review speaks for: what the model searched for each class, and what the analyst checked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyproj
import shapely

from aqe_contract.addresses import file_name
from aqe_contract.classes import class_key
from aqe_contract.schema import NO_IMAGERY
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_geographic
from aqe_engine.geometry.polygons import polygonal
from aqe_engine.imagery.remote import is_remote
from aqe_engine.reporting import Reporter
from aqe_engine.store.census import RunGround, read_checked, read_crs, read_run_grounds, read_searches, read_unsearched
from aqe_engine.store.features import on_map
from aqe_engine.store.reader import RecordedRun, open_raster, read_runs

_SLIVER_PX = 3  # a sweep stays a pixel clear of unsearched ground, and a CRS may stretch that
_DEGREE_M = 111_000


class Coverage:
    """Ground in the review's CRS, by the key of a class.

    A run from before format 3 has not recorded its ground, so its raster is opened. `unknown` is the classes for which
    `searched` may then be too small: the raster is missing, or runs for other classes and other areas were merged.
    """

    def __init__(self, review: Path, rasters: Sequence[str], report: Reporter) -> None:
        self.runs = read_runs(review)
        self.crs = read_crs(review)
        self.unknown: set[str] = set()
        self.classes: list[str] = []
        gaps = read_unsearched(review)
        grounds = read_run_grounds(review)
        outlines = []
        imagery = []
        searched = defaultdict(list)
        for raster in read_searches(review, self.runs):
            self.classes += raster.classes
            keys = set(map(class_key, raster.classes))
            recorded = [grounds[run] for run in raster.runs if run in grounds]
            last_run = self.runs[max(raster.runs)]
            outline = _union([recorded[-1].outline]) if recorded else self._outline(review, last_run, rasters, report)
            if outline is None:
                self.unknown |= keys
                continue
            own_gaps = gaps[gaps["run"].isin(raster.runs)]
            outlines.append(outline)
            imagery.append(outline - _union(own_gaps[own_gaps["reason"] == NO_IMAGERY].get("geometry", ())))
            ground = outline - _union(own_gaps.get("geometry", ()))
            # A merge keeps only the gaps that all its runs share, so each class is held to its own runs' areas.
            if len(recorded) == len(raster.runs) > 1:
                self.classes += [name for each in recorded if each.area.area for name in each.classes]
                parts = _ground_by_class(recorded, ground)
            else:
                self.unknown |= keys - raster.keys_everywhere
                parts = dict.fromkeys(keys & raster.keys_everywhere, ground)
            for key, part in parts.items():
                searched[key].append(part)

        self.outline = _union(outlines)
        self.imagery = _union(imagery)
        self.searched = _unions(searched)
        self.checked = _unions(read_checked(review))
        self.sliver = self._sliver_width()

    def covers(self, ground: shapely.Geometry, shapes: Array) -> Array:
        """Tell which shapes have an area and lie on this ground, but for slivers along its edges."""
        wider = ground.buffer(self.sliver, join_style="mitre")
        shapely.prepare(wider)
        return shapely.covers(wider, shapes) & (shapely.area(shapes) > 0)

    def _outline(
        self, review: Path, run: RecordedRun, rasters: Sequence[str], report: Reporter
    ) -> shapely.Geometry | None:
        unknown = "The share of each zone that was searched is not known."
        # A review may come from anyone, and the panel counts without being asked.
        if is_remote(run.source) and file_name(run.source) not in map(file_name, rasters):
            report.warning(
                f"{unknown} {run.source} is fetched only if --raster names it, or it is in the QGIS project."
            )
            return None
        try:
            scene = open_raster(review, run, rasters)
        except AqeError as error:
            report.warning(f"{unknown} {error}")
            return None
        is_own_crs = scene.crs and self.crs and pyproj.CRS(scene.crs) == self.crs
        return on_map(scene.outline, scene, scene.crs if is_own_crs else self.crs)

    def _sliver_width(self) -> float:
        if not self.crs:
            return _SLIVER_PX
        pixel_m = max((run.view.gsd_m or 1 for run in self.runs.values()), default=1)
        unit_m = _DEGREE_M if is_geographic(self.crs) else pyproj.CRS(self.crs).axis_info[0].unit_conversion_factor
        return _SLIVER_PX * pixel_m / unit_m


def _ground_by_class(runs: list[RunGround], ground: shapely.Geometry) -> dict[str, shapely.Geometry]:
    areas = defaultdict(list)
    for run in runs:
        for name in run.classes:
            areas[class_key(name)].append(run.area)
    by_class = _unions(areas)
    clipped = {area: _union([area & ground]) for area in set(by_class.values())}
    return {key: clipped[area] for key, area in by_class.items()}


def _union(shapes: Iterable[shapely.Geometry]) -> shapely.Geometry:
    return polygonal(np.array([shapely.union_all(polygonal(np.array(list(shapes), object)))]))[0]


def _unions(parts: dict[str, list[shapely.Geometry]]) -> defaultdict[str, shapely.Geometry]:
    """Classes that have the same parts, as most do, get the very same object, which is then overlaid only once."""
    distinct = {tuple(map(id, shapes)): shapes for shapes in parts.values()}
    united = {identity: _union(shapes) for identity, shapes in distinct.items()}
    return defaultdict(shapely.Polygon, {key: united[tuple(map(id, shapes))] for key, shapes in parts.items()})
