"""Empty ground costs nothing: the absent blocks of a sparse file and the gaps of a VRT are never read."""

import pytest
import rasterio
from rasterio.windows import Window

from aqe_engine.imagery.coverage import data_windows
from support.rasters import HALF_METRE, UTM, noise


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


def windows_of(path):
    with rasterio.open(path) as file:
        return data_windows(file)


@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_a_sparse_file_has_data_in_its_stored_blocks(interleave, tmp_path):
    path = write_sparse(tmp_path / "a.tif", noise(3, 300, 300).values, 4000, interleave=interleave)
    assert windows_of(path) == [Window(1024, 2048, 512, 256), Window(1024, 2304, 512, 256)]


def test_a_whole_file_has_data_everywhere(tmp_path):
    assert windows_of(noise(3, 300, 200).write(tmp_path / "a.tif")) == [Window(0, 0, 200, 300)]


@pytest.mark.parametrize(("name", "profile"), [("a.png", {}), ("a.tif", {"blockysize": 5000, "compress": "lzw"})])
def test_a_picture_and_one_huge_strip_do_not_tell(name, profile, tmp_path):
    assert windows_of(noise(3, 5000, 100).write(tmp_path / name, **profile)) is None


def test_a_vrt_has_data_in_its_parts_and_in_the_blocks_of_a_sparse_part(tmp_path):
    small = noise(1).write(tmp_path / "small.tif")
    sparse = write_sparse(tmp_path / "sparse.tif", noise(1).values, 10_000)
    path = write_mosaic(tmp_path / "a.vrt", (50_000, 50_000), [(small, -10, 20), (sparse, 30_000, 100)])
    assert windows_of(path) == [Window(0, 20, 54, 64), Window(31_024, 2148, 256, 256)]
