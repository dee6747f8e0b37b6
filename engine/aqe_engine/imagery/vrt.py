"""Describing several files as one raster, in the XML from which GDAL mosaics and stacks them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring  # nosec B405

from affine import Affine
from rasterio import DatasetReader
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import ColorInterp, MaskFlags

from aqe_engine.imagery.dates import acquisition_date

_COLOUR_TAGS = {"Y": "YCbCr_Y", "Cb": "YCbCr_Cb", "Cr": "YCbCr_Cr"}  # where GDAL's name is not rasterio's


@dataclass(frozen=True)
class Band:
    """A band of a file or, with a `component` from 1 to 3, one colour of its palette."""

    file: str
    index: int
    block_shape: tuple[int, int]
    tag: str
    description: str
    component: int = 0


@dataclass(frozen=True)
class Part:
    """What a mosaic needs to know of one of its tiles, whose bands may lie in different files."""

    name: str
    bands: tuple[Band, ...]
    width: int
    height: int
    dtype: str
    crs: str
    transform: Affine
    nodata: float | None
    has_mask: bool
    is_negative: bool
    date: str | None

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(band.file for band in self.bands))

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north, if the tile is north up."""
        west, north = self.transform @ (0, 0)
        east, south = self.transform @ (self.width, self.height)
        return west, south, east, north


def describe(name: str, file: DatasetReader) -> Part:
    columns = zip(file.indexes, file.block_shapes, file.colorinterp, file.descriptions, strict=True)
    bands = [Band(name, index, block, tag.name, description or "") for index, block, tag, description in columns]
    has_palette = file.colorinterp[0] == ColorInterp.palette
    if has_palette:  # each tile may have a palette of its own
        bands = [Band(name, 1, bands[0].block_shape, tag, "", i) for i, tag in enumerate(("red", "green", "blue"), 1)]
    return Part(
        name=name,
        bands=tuple(bands),
        width=file.width,
        height=file.height,
        dtype="uint8" if has_palette else file.dtypes[0],
        crs=file.crs.to_wkt() if file.crs else "",
        transform=file.transform,
        nodata=None if has_palette else file.nodata,
        has_mask=MaskFlags.per_dataset in file.mask_flag_enums[0] or (has_palette and file.nodata is not None),
        is_negative=is_negative(file),
        date=acquisition_date(file),
    )


def is_negative(file: DatasetReader) -> bool:
    """Tell whether 0 is white. Where GDAL gives such a file a palette, that says so already."""
    return file.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES" and file.colorinterp[0] != ColorInterp.palette


def vrt_text(parts: Sequence[Part], folder: Path | None = None) -> str:
    """Return a VRT of parts that are alike, on the first one's grid. It names files by the way from `folder`."""
    first = parts[0]
    corners = [~first.transform @ (part.transform @ (0, 0)) for part in parts]
    # Tiles are cut on whole pixels, and what is left over is the rounding of their coordinates.
    origins = [(round(x), round(y)) for x, y in corners]
    left = min(x for x, _ in origins)
    top = min(y for _, y in origins)
    width = max(x + part.width for (x, _), part in zip(origins, parts, strict=True)) - left
    height = max(y + part.height for (_, y), part in zip(origins, parts, strict=True)) - top

    root = Element("VRTDataset", rasterXSize=str(width), rasterYSize=str(height))
    if first.crs:
        SubElement(root, "SRS").text = first.crs
    if not first.transform.is_identity:
        transform = first.transform @ Affine.translation(left, top)
        SubElement(root, "GeoTransform").text = ", ".join(map(repr, transform.to_gdal()))
    if first.date and all(part.date == first.date for part in parts):
        SubElement(SubElement(root, "Metadata"), "MDI", key="ACQUISITION_DATE").text = first.date
    if first.is_negative:
        SubElement(SubElement(root, "Metadata", domain="IMAGE_STRUCTURE"), "MDI", key="MINISWHITE").text = "YES"
    for index, band in enumerate(first.bands):
        element = SubElement(root, "VRTRasterBand", band=str(index + 1), dataType=_gdal_type(first))
        SubElement(element, "ColorInterp").text = _COLOUR_TAGS.get(band.tag, band.tag)
        SubElement(element, "Description").text = band.description
        if first.nodata is not None:
            SubElement(element, "NoDataValue").text = repr(first.nodata)
        for part, (x, y) in zip(parts, origins, strict=True):
            element.append(_source(part, part.bands[index], x - left, y - top, folder))
    return tostring(root, "unicode")


def _source(part: Part, band: Band, left: int, top: int, folder: Path | None) -> Element:
    source = Element("ComplexSource")
    is_relative = folder is not None and Path(band.file).is_absolute() and Path(band.file).drive == folder.drive
    name = Path(os.path.relpath(os.path.realpath(band.file), folder)).as_posix() if is_relative else band.file
    SubElement(source, "SourceFilename", relativeToVRT=str(int(is_relative))).text = name
    SubElement(source, "SourceBand").text = str(band.index)
    # With these, GDAL opens a tile only when it reads from it.
    properties = {
        "RasterXSize": part.width,
        "RasterYSize": part.height,
        "DataType": _gdal_type(part),
        "BlockXSize": band.block_shape[1],
        "BlockYSize": band.block_shape[0],
    }
    SubElement(source, "SourceProperties", {key: str(value) for key, value in properties.items()})
    size = {"xSize": str(part.width), "ySize": str(part.height)}
    SubElement(source, "SrcRect", size, xOff="0", yOff="0")
    SubElement(source, "DstRect", size, xOff=str(left), yOff=str(top))
    if band.component:
        SubElement(source, "ColorTableComponent").text = str(band.component)
    # Where tiles overlap, one's collar must not hide the other's imagery, even if it is only black.
    if part.has_mask:
        SubElement(source, "UseMaskBand").text = "true"
    elif not band.component and not part.is_negative:
        SubElement(source, "NODATA").text = repr(part.nodata or 0)
    return source


def _gdal_type(part: Part) -> str:
    return typename_fwd[dtype_rev[part.dtype]]
