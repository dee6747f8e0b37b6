"""From the names that a user gives to the rasters to search."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import shapely
from rasterio.warp import transform_bounds

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.imagery.files import dataset_name, open_file, parts_of
from aqe_engine.reporting import Reporter

_PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp"}
_VENDORS_SUFFIXES = {".img", ".ntf", ".nitf", ".bil", ".bip", ".bsq", ".ecw", ".sid"}
RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".j2k", *_VENDORS_SUFFIXES, *_PICTURE_SUFFIXES}


def list_scenes(names: Iterable[str | Path], report: Reporter, mosaics: Path | None) -> list[str]:
    """Replace each folder by the rasters directly in it. Name none twice, nor one that a listed VRT shows whole."""
    found = [raster for name in names for raster in (_in_folder(Path(name), report) if Path(name).is_dir() else [name])]
    unique = {os.path.realpath(name): dataset_name(name) for name in found}
    within = {
        part
        for name in unique.values()
        for part in unique.keys() & map(os.path.realpath, parts_of(name))
        if _shows_whole(name, part)
    }
    return [name for real, name in unique.items() if real not in within]


def files_read(rasters: Iterable[str], area: str | None) -> list[str]:
    """Return all that a job reads, which its output must not replace."""
    return [*(name for raster in rasters for name in (raster, *parts_of(raster))), *filter(None, [area])]


def _in_folder(folder: Path, report: Reporter) -> list[Path]:
    """Pictures come last, so that a browse image or a preview does not decide the output's CRS."""
    inside = [path for path in folder.iterdir() if path.name[0] != "."]
    rasters = [path for path in inside if _is_raster(path)]
    deeper = sorted(path for path in inside if path.is_dir() and any(map(_is_raster, path.glob("*"))))
    advice = f" Folders within it, such as {deeper[0]}, are searched only if you name them." if deeper else ""
    if rasters and advice:
        report.warning(f"Only the rasters directly in {folder} are searched.{advice}")
    if rasters:
        return sorted(rasters, key=lambda path: (path.suffix.lower() in _PICTURE_SUFFIXES, path))
    try:
        with closing(open_file(str(folder))):
            return [folder]  # such as an Esri grid
    except RasterError:
        raise AqeError(f"{folder} holds no raster ({', '.join(sorted(RASTER_SUFFIXES))}).{advice}") from None


def _is_raster(path: Path) -> bool:
    return path.suffix.lower() in RASTER_SUFFIXES


def _shows_whole(vrt: str, part: str) -> bool:
    try:
        with closing(open_file(vrt)) as outer, closing(open_file(part)) as inner:
            is_moved = inner.crs and outer.crs and inner.crs != outer.crs
            ground = shapely.box(*(transform_bounds(inner.crs, outer.crs, *inner.bounds) if is_moved else inner.bounds))
            return (ground & shapely.box(*outer.bounds)).area > 0.99 * ground.area
    except RasterError:
        return True  # the VRT's own search names the damage
