"""Tiles, bands and deliveries are searched as the one scene that they are; other dates of it stay apart."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine

import aqe_engine
from aqe_engine.imagery.listing import list_scenes
from aqe_engine.imagery.scene import open_scene
from aqe_engine.reporting import Reporter
from aqe_engine.store.reader import read_runs
from support.command import aqe, fails, succeeds
from support.rasters import HALF_METRE, Ground, noise, sample

GROUND = noise(3, 96, 128)


def part(ground, left, top, width, height):
    values = ground.values[:, top : top + height, left : left + width].copy()
    return Ground(values, ground.transform @ Affine.translation(left, top), ground.crs)


def seen(raster):
    with open_scene(raster) as scene:
        return scene.read(0, 0, scene.width, scene.height).transpose(2, 0, 1)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tiles").mkdir()
    return tmp_path / "tiles"


def scenes(folder):
    return list_scenes([folder], Reporter(), folder.parent)


@pytest.mark.parametrize("overlap_px", [0, 120])
def test_tiles_give_the_boxes_of_the_whole(overlap_px, folder, tmp_path):
    ground = sample()
    for left in (0, 300 - overlap_px):
        for top in (0, 300 - overlap_px):
            part(ground, left, top, 300 + overlap_px, 300 + overlap_px).write(folder / f"{left}_{top}.tif")
    whole = aqe_engine.detect(ground.write(tmp_path / "whole.tif"))
    assert len(whole) > 40
    assert aqe_engine.detect(folder).equals(whole)


def test_a_review_of_tiles_says_how_they_were_grouped_and_travels_with_them(folder, tmp_path):
    for left in (0, 64):
        part(GROUND, left, 0, 64, 96).write(folder / f"x{left}.tif")
    for _ in range(2):  # the second time, the mosaic itself lies in the folder
        _, events = aqe("detect", folder, "-o", folder / "a.gpkg", "--overwrite")
        assert "2 files, x0.tif to x64.tif, are joined as tiles" in events[0]["message"]
    (run,) = read_runs(folder.rename(tmp_path / "moved") / "a.gpkg").values()
    assert (seen(run.source) == GROUND.values).all()


def test_dota_text_stays_in_each_tiles_own_pixels(folder, tmp_path):
    for left in (0, 64):
        part(GROUND, left, 0, 64, 96).write(folder / f"x{left}.tif")
    succeeds("detect", folder, "-o", tmp_path / "dota", "--format", "dota")
    assert sorted(path.name for path in (tmp_path / "dota").iterdir()) == ["x0.txt", "x64.txt"]


@pytest.mark.parametrize("collar", ["black", "nodata", "mask", "alpha"])
def test_a_tiles_collar_does_not_hide_its_neighbour(collar, folder):
    west, east = part(GROUND, 0, 0, 80, 96), part(GROUND, 50, 0, 78, 96)
    east.values[:, :, :20] = {"black": 0, "nodata": 7}.get(collar, 255)
    for name, tile, hidden_px in (("a.tif", west, 0), ("b.tif", east, 20)):
        mask = np.full(tile.values.shape[1:], 255, np.uint8)
        mask[:, :hidden_px] = 0
        if collar == "alpha":
            tile.having(np.concatenate([tile.values, mask[None]])).write(folder / name, tags="red green blue alpha")
        else:
            tile.write(folder / name, nodata=7 if collar == "nodata" else None, mask=mask if collar == "mask" else None)
    (mosaic,) = scenes(folder)
    assert (seen(mosaic) == GROUND.values).all()


def test_tiles_with_palettes_of_their_own_keep_their_colours(folder):
    for left, colour in ((0, (200, 90, 80)), (64, (80, 90, 200))):
        tile = part(GROUND, left, 0, 64, 96).having(np.ones((1, 96, 64), np.uint8))
        tile.write(folder / f"{left}.tif", palette={0: (0, 0, 0, 255), 1: (*colour, 255)})
    (mosaic,) = scenes(folder)
    assert seen(mosaic)[:, 0, [0, 127]].T.tolist() == [[200, 90, 80], [80, 90, 200]]


def test_tiles_far_apart_are_not_joined(folder):
    GROUND.write(folder / "a.tif")
    GROUND._replace(transform=HALF_METRE @ Affine.translation(130, 0)).write(folder / "b.tif")
    assert [Path(scene).name for scene in scenes(folder)] == ["a.tif", "b.tif"]


@pytest.mark.parametrize("naming", ["{date}_{left}", "{left}-{date}"])
def test_two_dates_of_tiles_are_two_scenes_even_if_one_has_fewer(naming, folder, caplog):
    caplog.set_level("INFO", "aqe")
    later = GROUND.having(GROUND.values[:, ::-1])
    for date, ground, lefts in ((2020, GROUND, (32, 64)), (2023, later, (0, 32, 64, 96))):
        for left in lefts:
            part(ground, left, 0, 32, 96).write(folder / f"{naming.format(date=date, left=left)}.tif")
    first, second = sorted(map(seen, scenes(folder)), key=np.size)
    assert (first == GROUND.values[:, :, 32:96]).all()
    assert (second == later.values).all()
    assert "searched apart" in caplog.text


def test_overlapping_rasters_of_other_pixels_or_dates_stay_apart(folder):
    part(GROUND, 0, 0, 100, 96).write(folder / "a.tif")
    part(GROUND.having(GROUND.values[:, ::-1]), 10, 0, 118, 96).write(folder / "b.tif")
    assert len(scenes(folder)) == 2
    part(GROUND, 90, 0, 38, 96).write(folder / "b.tif")
    assert len(scenes(folder)) == 1
    for name, date in (("a.tif", "2020-05-01"), ("b.tif", "2023-05-01")):
        with rasterio.open(folder / name, "r+") as file:
            file.update_tags(ACQUISITION_DATE=date)
    assert len(scenes(folder)) == 2


@pytest.mark.parametrize(
    "names",
    [
        "ortho_red ortho_green ortho_blue ortho_red_edge",
        "R G B NIR",
        "T31_B04_10m T31_B03_10m T31_B02_10m T31_B08_10m",
        "survey-band1 survey-band2 survey-band3",
    ],
)
def test_a_file_for_each_band_is_one_scene_in_colour(names, folder):
    for left in (0, 64):
        tile = part(GROUND, left, 0, 64, 96)
        for index, name in enumerate(names.split()):
            band = tile.values[index] if index < 3 else 255 - tile.values[0]
            tile.having(band[None]).write(folder / f"x{left}_{name}.tif")
    (stack,) = scenes(folder)
    assert (seen(stack) == GROUND.values).all()


def test_colour_in_netcdf_is_read_as_colour(tmp_path):
    rasterio.shutil.copy(GROUND.write(tmp_path / "a.tif"), tmp_path / "a.nc", driver="netCDF")
    assert (seen(tmp_path / "a.nc") == GROUND.values).all()


def write_til(folder, name, ground, band_id):
    folder.mkdir(parents=True)
    _, height, width = ground.values.shape
    text = "numTiles = 2;\n"
    for number, left in enumerate((0, width // 2), 1):
        part(ground, left, 0, width // 2, height).write(folder / f"{name}_R1C{number}.TIF", photometric="minisblack")
        text += f'BEGIN_GROUP = TILE_{number}\nfilename = "{name}_R1C{number}.TIF";\nULColOffset = {left};\n'
        text += f"ULRowOffset = 0;\nLRColOffset = {left + width // 2 - 1};\nLRRowOffset = {height - 1};\n"
        text += f"END_GROUP = TILE_{number}\n"
    (folder / f"{name}.TIL").write_text(f"{text}END;\n")
    x, y = ground.transform @ (0.5, 0.5)
    place = f"BEGIN_GROUP = MAP_PROJECTED_PRODUCT\nULX = {x};\nULY = {y};\nEND_GROUP = MAP_PROJECTED_PRODUCT\n"
    size = f"numRows = {height};\nnumColumns = {width};\nbitsPerPixel = 8;\n"
    (folder / f"{name}.IMD").write_text(f'bandId = "{band_id}";\n{size}{place}END;\n')
    noise().write(folder / f"{name}-BROWSE.JPG", driver="JPEG", crs=None, transform=None)
    return folder / f"{name}.TIL"


def test_a_maxar_delivery_is_read_through_its_til_in_its_band_order(folder):
    til = write_til(folder / "order/P001_PSH", "S2AS", GROUND.having(GROUND.values[[2, 1, 0, 0]]), "BGRN")
    assert scenes(folder) == scenes(til.parent) == [str(til)]
    assert (seen(til) == GROUND.values).all()


def test_of_a_bundle_only_the_panchromatic_file_is_searched(folder):
    pan = write_til(folder / "P001_PAN", "P2AS", GROUND.having(GROUND.values[:1]), "P")
    write_til(folder / "P001_MUL", "M2AS", Ground(GROUND.values[:, ::4, ::4], HALF_METRE @ Affine.scale(4)), "RGB")
    assert scenes(folder) == [str(pan)]


@pytest.mark.parametrize(("channels", "bands"), [("B2 B1 B0 B3", (1, 2, 3)), ("B3 B2 B1 B0", (2, 3, 4))])
def test_a_dimap_delivery_is_read_in_its_band_order(channels, bands, folder):
    tile = noise(4, dtype="uint16").write(folder / "IMG_PHR1A_R1C1.TIF")
    shutil.copy(tile, folder / "PREVIEW_PHR1A.TIF")
    pairs = zip(("RED", "GREEN", "BLUE", "ALPHA"), channels.split(), strict=True)
    order = "".join(f"<{colour}_CHANNEL>{band}</{colour}_CHANNEL>" for colour, band in pairs)
    (folder / "DIM_PHR1A.XML").write_text(
        '<?xml version="1.0"?><Dimap_Document><Metadata_Identification><METADATA_FORMAT version="2.0">DIMAP'
        "</METADATA_FORMAT></Metadata_Identification><Raster_Data><Data_Access><Data_Files>"
        f'<Data_File tile_R="1" tile_C="1"><DATA_FILE_PATH href="{tile.name}"/></Data_File></Data_Files></Data_Access>'
        "<Raster_Dimensions><NROWS>64</NROWS><NCOLS>64</NCOLS><NBANDS>4</NBANDS></Raster_Dimensions>"
        f"<Raster_Display><Band_Display_Order>{order}</Band_Display_Order></Raster_Display></Raster_Data>"
        "</Dimap_Document>"
    )
    assert scenes(folder) == [str(folder / "DIM_PHR1A.XML")]
    for raster in (folder / "DIM_PHR1A.XML", tile):
        with open_scene(raster) as scene:
            assert scene.view.bands == bands


def test_only_a_review_keeps_its_mosaic(folder, tmp_path):
    for left in (0, 64):
        part(GROUND, left, 0, 64, 96).write(folder / f"{left}.tif")
    succeeds("detect", folder, "-o", tmp_path / "out/a.geojson")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.geojson"]
    succeeds("detect", folder, "-o", tmp_path / "out/a.gpkg")
    succeeds("detect", folder, "-o", tmp_path / "out/b.geojson")
    assert sorted(path.suffix for path in (tmp_path / "out").iterdir()) == [".geojson", ".geojson", ".gpkg", ".vrt"]


def test_tiles_are_one_scene_to_label_and_to_view(folder, tmp_path):
    for left in (0, 64):
        part(GROUND, left, 0, 64, 96).write(folder / f"{left}.tif")
    succeeds("view", folder, "-o", tmp_path / "view.tif", "--gsd", 0.5)
    assert (seen(tmp_path / "view.tif") == GROUND.values).all()

    part(GROUND, 0, 0, 64, 96)._replace(crs="EPSG:32632").write(folder / "elsewhere.tif")
    assert "these rasters make 2" in fails("view", folder, "-o", tmp_path / "two.tif")
    succeeds("new", folder, "-o", tmp_path / "a.gpkg")
    assert len(read_runs(tmp_path / "a.gpkg")) == 2
