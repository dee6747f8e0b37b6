"""From the names that a user gives to the scenes to search."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import rasterio
import shapely
from rasterio.errors import RasterioIOError
from rasterio.warp import transform_bounds

from aqe_engine.errors import RasterError
from aqe_engine.imagery.files import dataset_name, open_file, parts_of
from aqe_engine.imagery.folders import MOSAIC_SUFFIX, rasters_in
from aqe_engine.imagery.mosaic import group_tiles, stack_bands
from aqe_engine.imagery.radiometry import is_alpha_imagery
from aqe_engine.imagery.source import crs_beside
from aqe_engine.imagery.vrt import Part, describe, vrt_text
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged

_BUNDLE_RATIO = 3  # a multispectral file is four times as coarse as the panchromatic one that it comes with


def list_scenes(names: Iterable[str | Path], report: Reporter, mosaics: Path | None) -> list[str]:
    """Return a raster for each scene in some files and folders.

    Files that are one scene are joined by a VRT, written in the folder `mosaics`. Without one, none are joined.
    """
    # Or GDAL lists the whole folder for each file that it opens.
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):
        found = [each for name in names for each in (rasters_in(Path(name), report) if Path(name).is_dir() else [name])]
        rasters = _without_parts({os.path.realpath(name): dataset_name(name) for name in found})
        if mosaics is None or len(rasters) < 2:
            return rasters
        parts = [part for raster in rasters if (part := _part(raster))]
        scenes = group_tiles(stack_bands(_without_coarse_twins(parts, report)))
        place = {raster: index for index, raster in enumerate(rasters)}
        described = {part.name for part in parts}
        listed = {place[raster]: raster for raster in rasters if raster not in described}
        for scene in scenes:
            listed[place[scene[0].name]] = _joined(scene, mosaics, report)
    _note_overlaps(scenes, report)
    return [listed[index] for index in sorted(listed)]


def files_read(rasters: Iterable[str], area: str | None) -> list[str]:
    """Return all that a job reads, which its output must not replace."""
    return [*(name for raster in rasters for name in (raster, *parts_of(raster))), *filter(None, [area])]


def _without_parts(rasters: dict[str, str]) -> list[str]:
    """Leave out the files that a listed VRT or delivery shows whole. `rasters` are by their real paths."""
    shown: set[str] = set()
    for whole in rasters.values():
        if parts := rasters.keys() & map(os.path.realpath, parts_of(whole)):
            with closing(open_file(whole)) as outer:
                shown.update(part for part in parts if _shows_whole(outer, part))
    return [name for real, name in rasters.items() if real not in shown]


def _shows_whole(outer: rasterio.DatasetReader, part: str) -> bool:
    if outer.driver != "VRT":
        return True
    try:
        with closing(open_file(part)) as inner:
            is_moved = inner.crs and outer.crs and inner.crs != outer.crs
            ground = shapely.box(*(transform_bounds(inner.crs, outer.crs, *inner.bounds) if is_moved else inner.bounds))
            return (ground & shapely.box(*outer.bounds)).area > 0.99 * ground.area
    except RasterError:
        return True  # the VRT's own search names the damage


def _part(raster: str) -> Part | None:
    """Return None for what a VRT cannot hold: a file that does not open, or an address, which may hold a secret."""
    with suppress(RasterError):
        if Path(raster).exists():
            with closing(open_file(raster)) as file:
                part = describe(raster, file)
                if file.gcps[0] or (file.rpcs and part.transform.is_identity):
                    return None
            beside = None if part.crs or part.transform.is_identity else crs_beside(raster)
            return replace(part, crs=beside.to_wkt()) if beside else part
    return None


def _without_coarse_twins(parts: list[Part], report: Reporter) -> list[Part]:
    """Of a delivery's panchromatic and multispectral files, keep the finer: both would give each object twice."""
    delivered = [part for part in parts if parts_of(part.name) and not part.name.lower().endswith(".vrt")]
    twins = []
    for part in delivered:
        ground = shapely.box(*part.bounds)
        for other in delivered:
            is_finer = other.transform.a * _BUNDLE_RATIO < part.transform.a
            is_twin = (other.crs, other.date) == (part.crs, part.date) and len(other.bands) == 1
            if is_finer and is_twin and (ground & shapely.box(*other.bounds)).area > 0.9 * ground.area:
                report.note(f"{Path(part.name).name} is left alone, as {Path(other.name).name} shows it more finely.")
                twins.append(part.name)
    return [part for part in parts if part.name not in twins]


def _joined(scene: list[Part], folder: Path, report: Reporter) -> str:
    """Return the raster that shows a scene. A VRT's name follows from its text, so it never replaces another."""
    files = [file for part in scene for file in part.files]
    if len(files) == 1:
        return files[0]
    with closing(open_file(files[0])) as first, suppress(RasterioIOError):
        if is_alpha_imagery(first):
            scene = [replace(part, has_mask=False) for part in scene]
    text = vrt_text(scene, folder).encode()
    title = re.sub(r"[^\w-]+", "-", Path(files[0]).parent.name)[:60]
    path = folder / f"{title}-{hashlib.sha256(text).hexdigest()[:8]}{MOSAIC_SUFFIX}"
    if not path.is_file() or path.read_bytes() != text:
        with staged(path) as stand_in:
            stand_in.write_bytes(text)
    ways = ["stacked as bands"] * (len(scene[0].files) > 1) + ["joined as tiles"] * (len(scene) > 1)
    span = f"{Path(files[0]).name} to {Path(files[-1]).name}"
    report.note(f"{len(files):,} files, {span}, are {' and '.join(ways)} and searched as one scene, {path.name}.")
    return str(path)


def _note_overlaps(scenes: list[list[Part]], report: Reporter) -> None:
    tiles = [(index, part) for index, scene in enumerate(scenes) for part in scene if part.crs]
    grounds = [shapely.box(*part.bounds).buffer(-abs(part.transform.a)) for _, part in tiles]
    for a, b in shapely.STRtree(grounds).query(grounds, "intersects").T.tolist() if scenes[1:] and tiles else []:
        (scene, part), (other_scene, other) = tiles[a], tiles[b]
        if scene != other_scene and part.crs == other.crs:
            report.note(
                f"{Path(part.name).name} and {Path(other.name).name} show the same ground, as of two dates or in two "
                "forms. Such rasters are searched apart, so an object in both has a box from each."
            )
            return
