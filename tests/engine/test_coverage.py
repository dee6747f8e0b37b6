"""Empty ground costs nothing: the absent blocks of a sparse file and the gaps of a VRT are never read."""

import cv2
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.windows import Window

from aqe_engine.imagery.coverage import data_windows
from aqe_engine.imagery.scene import Scene
from support.command import aqe, succeeds
from support.matching import layer
from support.rasters import HALF_METRE, noise, sample
from support.sparse import write_mosaic, write_sparse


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


@pytest.mark.parametrize("kind", ["sparse", "mirrored", "mosaic"])
def test_only_the_data_is_read_and_the_rest_is_recorded_as_unsearched(kind, tmp_path, monkeypatch):
    ground = sample().in_bytes()
    ground = ground.having(ground.values[:1])
    alone = succeeds("detect", ground.write(tmp_path / "alone.tif"), "-o", tmp_path / "alone.gpkg")
    if kind == "mosaic":
        path = write_mosaic(tmp_path / "a.vrt", (12_000, 12_000), [(tmp_path / "alone.tif", 1024, 2048)])
    elif kind == "sparse":
        path = write_sparse(tmp_path / "a.tif", ground.values, 12_000)
    else:
        upside_down = HALF_METRE @ Affine.translation(0, 12_000) @ Affine.scale(1, -1)
        path = write_sparse(tmp_path / "a.tif", ground.values[:, ::-1], 12_000, (1024, 9352), upside_down)
    read, windows = Scene.read, []
    monkeypatch.setattr(Scene, "read", lambda scene, *window: windows.append(window) or read(scene, *window))

    result = succeeds("detect", path, "-o", tmp_path / "a.gpkg", "--tile-size", 1024)
    assert sum(result["counts"].values()) == pytest.approx(sum(alone["counts"].values()), rel=0.15)
    assert len(windows) < 12  # of some 450 tiles
    (blank,) = layer(tmp_path / "a.gpkg", "unsearched").geometry
    searched = shapely.box(*HALF_METRE @ (0, 12_000), *HALF_METRE @ (12_000, 0)) - blank
    assert searched.area == pytest.approx(300**2, rel=0.1)


def test_a_preview_shows_the_data_of_a_sparse_file(tmp_path):
    path = write_sparse(tmp_path / "a.tif", noise(1, 300, 300, low=200).values, 9000, at=(3900, 3900))
    succeeds("detect", path, "-o", tmp_path / "a.gpkg", "--gsd", 0.5, "--preview", tmp_path / "a.png")
    shown = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_GRAYSCALE)[:3000]
    assert cv2.boundingRect(shown) == pytest.approx((1300, 1300, 100, 100), abs=4)


def test_a_file_without_any_data_has_no_imagery(tmp_path):
    path = write_sparse(tmp_path / "a.tif", 0 * noise().values, 5000)
    status, events = aqe("detect", path, "-o", tmp_path / "a.gpkg")
    assert (status, any("has no imagery" in event.get("message", "") for event in events)) == (0, True)
    assert layer(tmp_path / "a.gpkg", "unsearched").area.sum() == pytest.approx(2500**2, rel=0.001)
