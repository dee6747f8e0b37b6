"""Rasters that are mostly empty."""

import rasterio
from rasterio.windows import Window

from support.rasters import HALF_METRE, UTM


def write_sparse(path, values, side_px, at=(1024, 2048), transform=HALF_METRE, **profile):
    count, height, width = values.shape
    layout = (side_px, side_px, count, UTM, transform, values.dtype)
    with rasterio.open(path, "w", "GTiff", *layout, sparse_ok=True, **{"tiled": True} | profile) as file:
        file.write(values, window=Window(*at, width, height))
    return path


def write_mosaic(path, size, parts, transform=HALF_METRE, crs=UTM):
    """Write a VRT of single-band rasters, each given with its left and top."""
    sources = ""
    for part, left, top in parts:
        with rasterio.open(part) as file:
            extent = f'xSize="{file.width}" ySize="{file.height}"'
        sources += (
            f'<ComplexSource><SourceFilename relativeToVRT="1">{part.name}</SourceFilename>'
            f'<SrcRect xOff="0" yOff="0" {extent}/><DstRect xOff="{left}" yOff="{top}" {extent}/></ComplexSource>'
        )
    path.write_text(
        f'<VRTDataset rasterXSize="{size[0]}" rasterYSize="{size[1]}"><SRS>{crs}</SRS>'
        f"<GeoTransform>{', '.join(map(str, transform.to_gdal()))}</GeoTransform>"
        f'<VRTRasterBand band="1" dataType="Byte">{sources}</VRTRasterBand></VRTDataset>'
    )
    return path
