"""Where a raster has data, as far as its layout tells without a pixel being read."""

from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import Element  # nosec B405

import numpy as np
from defusedxml import ElementTree
from rasterio import DatasetReader
from rasterio.enums import Interleaving
from rasterio.errors import RasterioIOError
from rasterio.windows import Window

from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.files import open_file

_LARGE_PART_PIXELS = 8192**2  # searching a smaller part of a VRT costs too little to open it for its own gaps
_MAX_NESTING = 3


def data_windows(file: DatasetReader) -> list[Window] | None:
    """Return windows outside which the file has no data, or None if its format does not tell.

    They are the blocks that a GeoTIFF stores, or the parts of a VRT. They may overlap, and may hold nodata themselves.
    """
    bounds = _data_bounds(file, _MAX_NESTING)
    if bounds is None:
        return None
    return [Window(left, top, right - left, bottom - top) for left, top, right, bottom in bounds.tolist()]


def _data_bounds(file: DatasetReader, nesting: int) -> Array | None:
    bounds = None
    if file.driver == "GTiff":
        bounds = _stored_blocks(file)
    elif file.driver == "VRT" and nesting:
        bounds = _parts(file, nesting)
    if bounds is None:
        return None
    bounds = np.hstack([np.floor(bounds[:, :2]), np.ceil(bounds[:, 2:])]).clip(0, (file.width, file.height) * 2)
    return np.unique(bounds[(bounds[:, :2] < bounds[:, 2:]).all(1)].astype(int), axis=0)


def _stored_blocks(file: DatasetReader) -> Array | None:
    """Return the bounds of each run of stored blocks in a row."""
    height, width = file.block_shapes[0]
    columns = range(-(-file.width // width))
    rows = range(-(-file.height // height))
    is_stored = np.zeros((len(rows), len(columns)), bool)
    for band in file.indexes if file.interleaving == Interleaving.band else [1]:
        for row in rows:
            is_stored[row] |= [bool(file.get_tag_item(f"BLOCK_SIZE_{x}_{row}", "TIFF", band)) for x in columns]
        if is_stored.all():
            return np.array([(0, 0, file.width, file.height)])
    if height == 1 and is_stored[0].all() and not is_stored[1:].any():
        return None  # GDAL offers one huge strip as many rows, and has a size for only the first
    last_row, last_column = divmod(int(np.flatnonzero(~is_stored)[-1]), len(columns))
    try:
        file.read(window=Window(last_column * width, last_row * height, 1, 1))
    except RasterioIOError:
        return None  # the list of blocks is cut short, which is damage and no gap
    steps = np.diff(is_stored.astype(np.int8), prepend=0, append=0)
    top, left = np.nonzero(steps > 0)
    right = np.nonzero(steps < 0)[1]
    return np.column_stack([left, top, right, top + 1]) * (width, height, width, height)


def _parts(file: DatasetReader, nesting: int) -> Array | None:
    root = ElementTree.fromstring(file.tags(ns="xml:VRT")["xml:VRT"])
    bands = root.findall("VRTRasterBand")
    if any(each.get("subClass") for each in (root, *bands)):
        return None  # a warp or a formula can put data anywhere
    parts = set()
    for source in (child for band in bands for child in band if child.tag.endswith("Source")):
        target = _rectangle(source.find("DstRect"))
        if target is None:
            return None
        parts.add((_path_of(source, file), _rectangle(source.find("SrcRect")), target))
    return np.vstack([np.zeros((0, 4)), *(_part_bounds(*part, nesting) for part in parts)])


def _part_bounds(path: str, taken: tuple[float, ...] | None, target: tuple[float, ...], nesting: int) -> Array:
    """Return the bounds of the data of one part, whose rectangle `taken` fills `target` in the VRT."""
    left, top, width, height = target
    whole = np.array([(left, top, left + width, top + height)])
    if not taken or width * height < _LARGE_PART_PIXELS:
        return whole
    try:
        with closing(open_file(path)) as part:
            bounds = _data_bounds(part, nesting - 1)
    except RasterError:
        return whole  # so that it is read, and the damage is named
    if bounds is None:
        return whole
    points = (bounds.reshape(-1, 2) - taken[:2]) / taken[2:]
    return (points.clip(0, 1) * (width, height) + (left, top)).reshape(-1, 4)


def _rectangle(element: Element | None) -> tuple[float, ...] | None:
    if element is None:
        return None
    return tuple(float(element.attrib[key]) for key in ("xOff", "yOff", "xSize", "ySize"))


def _path_of(source: Element, vrt: DatasetReader) -> str:
    name = source.findtext("SourceFilename", "")
    is_relative = source.find("SourceFilename[@relativeToVRT='1']") is not None
    return str(Path(vrt.name).parent / name) if is_relative else name
