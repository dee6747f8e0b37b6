"""Naming and opening the file of a raster, as it is stored."""

import os
import re
import warnings
from contextlib import closing
from pathlib import Path

import rasterio
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioIOError

from aqe_engine.errors import RasterError

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=NodataShadowWarning)  # `read_values` heeds both
# GDAL's short cut for whole PNG files returns noise for a truncated one, and reports nothing.
os.environ["GDAL_PNG_WHOLE_IMAGE_OPTIM"] = "NO"
# Its short cut for warping a whole window at once gives pixels that depend on the window.
os.environ["GDAL_VRT_WARP_USE_DATASET_RASTERIO"] = "NO"


def dataset_name(path: str | Path) -> str:
    """Return a file's absolute path, also within a name such as `/vsizip/a.zip/b.tif` or `GPKG:city.gpkg:ortho`."""
    name = str(path)
    if Path(name).exists():
        return str(Path(name).absolute())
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
        file = rasterio.open(path)
    except RasterioIOError as error:
        cause = str(error).rstrip(". \n")
        if not Path(path).exists():
            why = f" ({cause})" if re.match(r"/vsi|\w\w+:", path) else ""  # only GDAL knows what is amiss in its names
            raise RasterError(f"There is no file {path}{why}.") from error
        remedy = "Unzip it" if path.lower().endswith(".zip") else "Save it as a GeoTIFF"
        raise RasterError(f"{path} cannot be read as a raster ({cause}). {remedy}.") from error
    except UnicodeEncodeError as error:
        raise RasterError(f"The name {path!a} is not valid Unicode. Rename the file.") from error
    if not file.count:
        with closing(file):
            inside = ", ".join(file.subdatasets) or "none"
        raise RasterError(f"{path} has no bands of its own. Name one of the rasters in it: {inside}.")
    return file
