"""Naming and opening the file of a raster, as it is stored."""

import os
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import rasterio
import rasterio.cache
from rasterio.errors import RasterioIOError

from aqe_contract.addresses import redacted
from aqe_engine.errors import RasterError


def exact_reading() -> rasterio.Env:
    """Return the settings under which to open and read, in any thread. They turn off two of GDAL's short cuts.

    That for whole PNG files returns noise for a truncated one, and reports nothing. That for warping a whole window at
    once gives pixels that depend on the window.
    """
    return rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM="NO", GDAL_VRT_WARP_USE_DATASET_RASTERIO="NO")


def is_remote(name: str) -> bool:
    return bool(re.search(r"\w\w://|/vsi(?!zip|tar|gzip|mem|subfile)", name))


def file_states(names: Iterable[str]) -> list[tuple[str, int, int]]:
    """Return the name, size and date of each local file among, or within, GDAL's `names`."""
    states = []
    for name in names:
        for part in (name, *re.findall(r'(?:[A-Za-z]:)?[\\/][^:"{}]+', re.sub(r"^/vsi\w+/", "", name))):
            # For a file in an archive, it is the archive that exists.
            if path := next((each for each in (Path(part), *Path(part).parents) if os.path.isfile(each)), None):  # noqa: PTH113 (which no name is too long for)
                states.append((str(path), path.stat().st_size, path.stat().st_mtime_ns))
                break
    return states


def forget_downloads(name: str) -> None:
    """Make GDAL fetch an address again, and not answer from what it has fetched before."""
    if is_remote(name):
        rasterio.cache.invalidate_all()


def gdal_cause(error: BaseException, name: str) -> str:
    """Return GDAL's reason for a failure. It may quote any piece of an address, so each secret piece is taken out."""
    cause = redacted(str(error).replace(name, redacted(name)))
    pieces = re.split(r"[/?&@:]", name)
    for secret in sorted(set(pieces).difference(re.split(r"[/?&@:]", redacted(name))), key=len, reverse=True):
        cause = cause.replace(secret, "").replace(unquote(secret), "")
    return cause.rstrip(". \n")


def dataset_name(path: str | Path) -> str:
    """Return a file's absolute path, also within a name such as `/vsizip/a.zip/b.tif` or `GPKG:city.gpkg:ortho`."""
    name = str(path)
    if Path(name).exists():
        return str(Path(name).absolute())
    if is_remote(name):
        return name
    if archive := re.match(r"/vsi(zip|tar|gzip)/(?!\{|/?vsi)", name):
        return archive[0] + Path(name[archive.end() :]).absolute().as_posix()
    return re.sub(r'(?<=[:"])(?![\\/])[^:"]+', lambda part: _absolute_if_file(Path(part[0])) or part[0], name)


def _absolute_if_file(path: Path) -> str | None:
    return str(path.absolute()) if path.is_file() else None


def parts_of(raster: str) -> list[str]:
    """Return the files that a VRT is made of; none for any other raster, or one that cannot be opened."""
    if not raster.lower().endswith(".vrt"):
        return []
    try:
        with closing(open_file(raster)) as file:
            return [name for name in file.files[1:] if not name.startswith(f"{raster}.")]
    except RasterError:
        return []


def open_file(path: str) -> rasterio.DatasetReader:
    try:
        with exact_reading():
            file = rasterio.open(path)
    except RasterioIOError as error:
        cause = gdal_cause(error, path)
        if not Path(path).exists():
            why = f" ({cause})" if re.match(r"/vsi|\w\w+:", path) else ""  # only GDAL knows what is amiss in its names
            raise RasterError(f"There is no file {path}{why}.") from None
        remedy = "Unzip it" if path.lower().endswith(".zip") else "Save it as a GeoTIFF"
        raise RasterError(f"{path} cannot be read as a raster ({cause}). {remedy}.") from None
    except UnicodeEncodeError as error:
        raise RasterError(f"The name {path!a} is not valid Unicode. Rename the file.") from error
    if not file.count:
        with closing(file):
            inside = ", ".join(file.subdatasets) or "none"
        raise RasterError(f"{path} has no bands of its own. Name one of the rasters in it: {inside}.")
    return file
