"""Naming and opening the file of a raster, as it is stored."""

import os
import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import rasterio
from rasterio.errors import RasterioIOError

from aqe_contract.addresses import redacted
from aqe_engine.errors import RasterError
from aqe_engine.imagery.bands import band_name
from aqe_engine.imagery.remote import is_remote, network_options, patiently
from aqe_engine.imagery.vrt import describe, vrt_text

_LICENSED_FORMATS = {".ecw": "ECW", ".sid": "MrSID"}


def exact_reading() -> rasterio.Env:
    """Return the settings under which to open and read, in any thread. They turn off two of GDAL's short cuts.

    That for whole PNG files returns noise for a truncated one, and reports nothing. That for warping a whole window at
    once gives pixels that depend on the window.
    """
    return rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM="NO", GDAL_VRT_WARP_USE_DATASET_RASTERIO="NO", **network_options())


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
    """Return the rasters that a VRT or a vendor's delivery is made of; none for another, or one that does not open."""
    if not raster.lower().endswith((".vrt", ".til", ".dim", ".xml")):
        return []
    try:
        with closing(open_file(raster)) as file:
            parts = [name for name in file.files[1:] if not name.startswith(f"{raster}.")]
            return [name for name in parts if not name.lower().endswith((".imd", ".rpb", ".xml"))]
    except RasterError:
        return []


def open_file(path: str) -> rasterio.DatasetReader:
    try:
        with exact_reading():
            file = patiently(path, lambda: rasterio.open(path))
    except RasterioIOError as error:
        raise _unreadable(path, gdal_cause(error, path)) from None
    except UnicodeEncodeError as error:
        raise RasterError(f"The name {path!a} is not valid Unicode. Rename the file.") from error
    if path.lower().endswith(".kea") and file.driver != "KEA":
        file.close()
        raise _unreadable(path, "the engine has no KEA driver, and as plain HDF5 it would lose its georeferencing")
    if file.count:
        return file
    with closing(file):
        inside = file.subdatasets
    if stack := _stacked_variables(inside):
        return stack
    raise RasterError(f"{path} has no bands of its own. Name one of the rasters in it: {', '.join(inside) or 'none'}.")


def _unreadable(path: str, cause: str) -> RasterError:
    if is_remote(path):
        return RasterError(f"{path} cannot be fetched or read ({cause}).")
    if not Path(path).exists():
        why = f" ({cause})" if re.match(r"/vsi|\w\w+:", path) else ""  # only GDAL knows what is amiss in its names
        return RasterError(f"There is no file {path}{why}.")
    suffix = Path(path).suffix.lower()
    if suffix in _LICENSED_FORMATS:
        return RasterError(
            f"{path} cannot be read: the engine has no {_LICENSED_FORMATS[suffix]} driver, as that needs a licence. "
            "Search it from QGIS, which hands over its pixels, or save it as a GeoTIFF."
        )
    remedy = "Unzip it" if suffix == ".zip" else "Save it as a GeoTIFF"
    return RasterError(f"{path} cannot be read as a raster ({cause}). {remedy}.")


def _stacked_variables(subdatasets: list[str]) -> rasterio.DatasetReader | None:
    """netCDF and HDF hold a colour picture as a variable for each band. Return those as one raster."""
    variables = {name: re.split("[:/]", name)[-1] for name in subdatasets}
    parts = []
    for name, variable in variables.items():
        if band_name(variable) or re.fullmatch(r"(?i)b(and)?_?\d+", variable):
            with closing(open_file(name)) as file:
                parts.append(describe(name, file))
    if len({(part.width, part.height, part.dtype, len(part.bands)) for part in parts}) != 1:
        return None
    bands = [replace(part.bands[0], tag="undefined", description=variables[part.name]) for part in parts]
    return rasterio.open(vrt_text([replace(parts[0], bands=tuple(bands))]))
