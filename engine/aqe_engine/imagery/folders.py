"""The rasters in a folder, which may be a vendor's delivery."""

import re
from contextlib import closing, suppress
from pathlib import Path

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.imagery.files import open_file
from aqe_engine.reporting import Reporter

_PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp"}
_VENDORS_SUFFIXES = {".img", ".ntf", ".nitf", ".bil", ".bip", ".bsq", ".ecw", ".sid"}
RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".j2k", *_VENDORS_SUFFIXES, *_PICTURE_SUFFIXES}
MOSAIC_SUFFIX = ".mosaic.vrt"

# Sidecars, which GDAL may open but which belong to a raster; and text, which it would read whole to no end.
_NEVER_IMAGERY = re.compile(r"(?i)\.(ovr|msk|rrd|aux|xml|hdr|prj|txt|csv|json|geojson|ya?ml|shp|shx|dbf|\w\ww|wld)$")
_DELIVERY = re.compile(r"(?i)DIM_.*\.xml|.*\.(til|dim)")
_DELIVERY_DEPTH = 3
_BROWSE = re.compile(r"(?i)(?<![a-z])(browse|preview|thumb(nail)?|quick_?look|udm2?)(?![a-z])|^icon_|-layout$")


def rasters_in(folder: Path, report: Reporter) -> list[Path]:
    """Return the rasters directly in a folder, and the files that describe deliveries in or under it.

    Pictures come last, so that a stray one does not decide the output's CRS.
    """
    inside = sorted(path for path in folder.iterdir() if path.name[0] != "." and not path.name.endswith(MOSAIC_SUFFIX))
    deliveries = _deliveries(folder, _DELIVERY_DEPTH)
    rasters = [path for path in inside if _has_raster_suffix(path)]
    others = [path for path in inside if path.is_file() and not _has_raster_suffix(path) and path not in deliveries]
    rasters += [path for path in others if not _NEVER_IMAGERY.search(path.name) and _is_placed_raster(path, report)]

    browse = [path for path in rasters if _BROWSE.search(path.stem)]
    if browse and (deliveries or len(browse) < len(rasters)):
        report.note(f"Left alone, as previews and masks: {', '.join(path.name for path in browse)}.")
        rasters = [path for path in rasters if path not in browse]
    rasters = deliveries + sorted(rasters, key=lambda path: (path.suffix.lower() in _PICTURE_SUFFIXES, path))

    delivered = {parent for path in deliveries for parent in path.parents}
    deeper = [path for path in inside if path.is_dir() and path not in delivered and _holds_rasters(path)]
    advice = f" Folders within it, such as {deeper[0]}, are searched only if you name them." if deeper else ""
    if rasters and advice:
        report.warning(f"Only the rasters directly in {folder} are searched.{advice}")
    if rasters:
        return rasters
    with suppress(RasterError), closing(open_file(str(folder))):
        return [folder]  # such as an Esri grid
    raise AqeError(f"{folder} holds no raster.{advice}")


def _deliveries(folder: Path, depth: int) -> list[Path]:
    found = []
    for path in sorted(folder.glob("[!.]*")):
        if _DELIVERY.fullmatch(path.name):
            found.append(path)
        elif depth and not _has_raster_suffix(path) and path.is_dir():
            found += _deliveries(path, depth - 1)
    return found


def _has_raster_suffix(path: Path) -> bool:
    return path.suffix.lower() in RASTER_SUFFIXES


def _holds_rasters(folder: Path) -> bool:
    return any(map(_has_raster_suffix, folder.glob("*")))


def _is_placed_raster(path: Path, report: Reporter) -> bool:
    """Tell whether GDAL opens a file of another kind as imagery with a place, and not as, say, a logo or a licence."""
    try:
        with closing(open_file(str(path))) as file:
            is_placed = not file.transform.is_identity or bool(file.gcps[0] or file.rpcs)
    except RasterError as error:
        return "Name one of the rasters" in str(error) and not str(error).endswith("none.")
    if not is_placed:
        report.note(f"{path.name} is left alone, as it has no georeferencing. Name it to have it searched.")
    return is_placed
