"""Which rasters a job searches, given files, folders and GDAL's names."""

import csv
import zipfile

import pytest
import rasterio.shutil

import aqe_engine
from support.command import aqe, fails, succeeds
from support.matching import layer
from support.rasters import noise, sample, write_vrt


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def searched(*names):
    succeeds("detect", *names, "-o", "out/a.gpkg", "--overwrite")
    return layer("out/a.gpkg", "runs").source.tolist()


def test_a_vrt_stands_for_the_files_that_it_shows_whole(tmp_path):
    mosaic = write_vrt(tmp_path / "mosaic.vrt", [noise(1).write(tmp_path / f"{name}.tif") for name in "ab"])
    assert searched(tmp_path, "mosaic.vrt") == [str(mosaic)]
    mosaic.write_text(mosaic.read_text().replace('rasterXSize="128"', 'rasterXSize="20"'))
    assert searched("a.tif", "mosaic.vrt") == [str(tmp_path / name) for name in ("a.tif", "mosaic.vrt")]


def test_a_stray_picture_does_not_push_out_the_imagery(tmp_path):
    scene = sample().write(tmp_path / "scene.tif")
    expected = succeeds("detect", scene, "-o", "a.gpkg", "--preview", "holiday.png")["counts"]
    _, events = aqe("detect", tmp_path, "-o", "b.gpkg")
    assert layer("b.gpkg")["class"].value_counts().to_dict() == expected
    assert "holiday.png: rasters with and without a CRS" in events[-2]["message"]


def test_folders_within_a_folder_are_not_passed_over_in_silence(tmp_path):
    (tmp_path / "2024").mkdir()
    noise().write(tmp_path / "2024/a.tif")
    assert "2024, are searched only if you name them" in fails("detect", tmp_path, "-o", "a.gpkg")
    noise().write(tmp_path / "b.bil", driver="EHdr")
    status, (first, *_) = aqe("detect", tmp_path, "-o", "a.gpkg")
    assert (status, first["event"], "2024" in first["message"]) == (0, "warning", True)


def test_a_raster_may_be_a_folder(tmp_path):
    rasterio.shutil.copy(noise(1).write("a.tif"), "a.zarr", driver="Zarr")
    assert searched("a.zarr") == [str(tmp_path / "a.zarr")]


def test_gdal_names_are_recorded_so_that_they_open_from_anywhere(tmp_path):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(noise().write("a.tif"))
    rasterio.shutil.copy("a.tif", "city.gpkg", driver="GPKG", RASTER_TABLE="RGB")
    expected = [f"/vsizip/{tmp_path.as_posix()}/a.zip/a.tif", f"GPKG:{tmp_path / 'city.gpkg'}:RGB"]
    assert searched("/vsizip/a.zip/a.tif", "GPKG:city.gpkg:RGB") == expected == searched(*expected)
    assert "Cannot find table 'NIR'" in fails("detect", "GPKG:city.gpkg:NIR", "-o", "b.gpkg")
    assert "Unzip it" in fails("detect", "a.zip", "-o", "b.gpkg")


def test_of_several_rasters_each_box_names_its_own(tmp_path):
    rasters = [sample().write(tmp_path / name) for name in ("north.tif", "=south.tif")]
    count = len(aqe_engine.detect(rasters[0]))
    assert aqe_engine.detect(rasters).raster.tolist() == ["north.tif"] * count + ["=south.tif"] * count
    succeeds("detect", *rasters, "-o", "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        assert {(row["run"], row["raster"]) for row in csv.DictReader(file)} == {
            ("1", "north.tif"),
            ("2", "'=south.tif"),
        }


def test_whatever_gdal_opens_is_searched_or_named(tmp_path):
    rasterio.shutil.copy(noise().write("a.tif"), "city.gpkg", driver="GPKG")
    rasterio.shutil.copy(noise(1).write("logo.tif", crs=None, transform=None), "logo.gif", driver="GIF")
    for name in ("a.tif", "logo.tif"):
        (tmp_path / name).unlink()
    (tmp_path / "notes.docx").write_text("junk")
    _, events = aqe("detect", tmp_path, "-o", "out/a.gpkg")
    assert layer("out/a.gpkg", "runs").source.tolist() == [str(tmp_path / "city.gpkg")]
    assert "logo.gif is left alone" in events[0]["message"]


def test_a_format_that_needs_a_licence_is_named(tmp_path):
    (tmp_path / "ortho.ecw").write_bytes(b"e\x02" + bytes(99))
    assert "no ECW driver" in fails("detect", "ortho.ecw", "-o", "a.gpkg")
