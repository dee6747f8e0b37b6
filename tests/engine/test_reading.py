"""The pixels that the model gets: their bands, stretch, resolution and place."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import msgspec
import numpy as np
import pytest
import rasterio
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint

from aqe_engine.errors import RasterError
from aqe_engine.imagery.scene import Scene, open_scene
from aqe_engine.imagery.view import View
from aqe_engine.store.reader import read_runs
from support.command import aqe, succeeds
from support.matching import layer, read_dota
from support.rasters import HALF_METRE, Ground, noise, sample, write_vrt

SUITS_M = (0.2, 0.35)


def seen(path, **options):
    with open_scene(path, **options) as scene:
        return scene.read(0, 0, scene.width, scene.height)


@pytest.mark.parametrize(
    ("count", "dtype", "profile", "expected"),
    [
        (1, "uint8", {}, (1,)),
        (2, "uint8", {"tags": "gray alpha"}, (1,)),
        (3, "uint16", {}, (1, 2, 3)),
        (3, "uint8", {"tags": "blue green red"}, (3, 2, 1)),
        (4, "uint8", {"photometric": "minisblack"}, (1, 2, 3)),
        (4, "uint16", {}, (3, 2, 1)),
        (4, "uint16", {"nodata": 256}, (1, 2, 3)),
        (4, "uint16", {"tags": "gray undefined undefined alpha"}, (1, 2, 3)),
        (4, "uint8", {"names": "NIR Red Green Blue"}, (2, 3, 4)),
        (8, "uint16", {}, (5, 3, 2)),
    ],
)
def test_bands_are_chosen_by_names_then_tags_then_custom(count, dtype, profile, expected, tmp_path):
    ground = noise(count, dtype=dtype)
    ground.values[-1] = 255
    with open_scene(ground.write(tmp_path / "a.tif", **profile)) as scene:
        assert scene.view.bands == expected


def test_bytes_are_shown_as_they_are_in_the_bands_asked_for(tmp_path):
    ground = noise(5)
    path = ground.write(tmp_path / "a.tif")
    assert (seen(path, bands=(5, 1, 3)) == ground.values[[4, 0, 2]].transpose(1, 2, 0)).all()
    assert (seen(path, bands=(2,)) == ground.values[1, ..., None]).all()


@pytest.mark.parametrize("gsd_m", [0.35, 0.5, 1.5])
@pytest.mark.parametrize("transform", [HALF_METRE, HALF_METRE @ Affine.scale(1, -1), HALF_METRE @ Affine.shear(20)])
def test_infrared_tagged_as_alpha_hides_nothing_even_over_water(gsd_m, transform, tmp_path):
    ground = noise(4)._replace(transform=transform)
    ground.values[3, :30] = 0
    tagged = ground.write(tmp_path / "a.tif", tags="red green blue alpha")
    plain = ground.having(ground.values[:3]).write(tmp_path / "b.tif")
    with open_scene(tagged, gsd_m=gsd_m) as scene, Scene(plain, scene.view) as twin:
        # Through one view, as a file whose alpha is believed is reduced by another kernel.
        pixels, expected = (each.read(0, 0, scene.width, scene.height) for each in (scene, twin))
    assert (pixels == expected).all()
    assert pixels[:5].any()


def test_one_stretch_serves_the_whole_scene_and_ignores_what_is_not_imagery(tmp_path):
    land, sea = noise(1, 200, 200, "uint16", 300, 2000), noise(1, 200, 200, "uint16", 200, 210)
    coast = land.having(np.concatenate([land.values, sea.values], 2))
    with open_scene(coast.write(tmp_path / "a.tif")) as scene:
        assert scene.read(0, 0, 200, 200).max() == 255
        assert scene.read(200, 0, 200, 200).max() < 25
        for fill, nodata in ((0, None), (65535, None), (9000, 9000)):
            with open_scene(coast.with_collar(fill).write(tmp_path / "b.tif", nodata=nodata)) as collared:
                np.testing.assert_allclose(collared.view.stretch, scene.view.stretch, rtol=0.01)


@pytest.mark.parametrize(("dtype", "fill"), [("int16", -999), ("int16", 9999), ("float32", 3.4e38), ("float32", -1)])
def test_an_undeclared_fill_value_does_not_spoil_the_stretch(dtype, fill, tmp_path):
    land = noise(1, 200, 200, dtype, 300, 2000)
    paths = land.write(tmp_path / "a.tif"), land.with_collar(fill, 12).write(tmp_path / "b.tif")
    with open_scene(paths[0]) as clean, open_scene(paths[1]) as collared:
        np.testing.assert_allclose(collared.view.stretch, clean.view.stretch, rtol=0.01)


@pytest.mark.parametrize("transform", [HALF_METRE, HALF_METRE @ Affine.shear(20)], ids=["plain", "warped"])
@pytest.mark.parametrize(
    ("count", "dtype", "nodata"), [(4, "uint8", None), (5, "uint8", None), (4, "float32", None), (4, "uint8", 0)]
)
def test_what_is_transparent_is_hidden(count, dtype, nodata, transform, tmp_path):
    ground = noise(count, dtype=dtype)._replace(transform=transform)
    ground.values[-1, :32], ground.values[-1, 32:] = 0, 255
    tags = " ".join([*["red", "green", "blue", "undefined"][: count - 1], "alpha"])
    pixels = seen(ground.write(tmp_path / "a.tif", tags=tags, nodata=nodata), gsd_m=0.5)
    assert not pixels[:24].any()
    assert pixels.any(2).sum() == pytest.approx(32 * 64, rel=0.1)


def test_a_picture_of_a_stated_resolution_gives_the_boxes_of_its_georeferenced_twin(tmp_path):
    ground = sample().in_bytes()
    picture = ground.write(tmp_path / "a.png", crs=None, transform=None)
    succeeds("detect", picture, "-o", tmp_path / "picture", "--format", "dota", "--gsd", 0.5)
    succeeds("detect", ground.write(tmp_path / "a.tif"), "-o", tmp_path / "twin", "--format", "dota")
    found, expected = (read_dota(tmp_path / name / "a.txt") for name in ("picture", "twin"))
    assert len(found) > 40
    assert found.geom_equals(expected).all()


def test_open_sea_stays_flat_and_a_dark_scene_is_lightened(tmp_path):
    assert np.ptp(seen(noise(1, dtype="uint16", low=200, high=204).write(tmp_path / "sea.tif"))) < 50
    dark = noise(low=20, high=30)
    dark.values[:, :4] = 255
    lightened = seen(dark.write(tmp_path / "dark.tif"))
    assert 70 < np.median(lightened) < 90
    assert (lightened[:4] == 255).all()


def test_a_white_car_is_not_taken_for_a_white_collar(tmp_path):
    ground = noise()
    ground.values[:, 10:16, 10:26] = 255
    pixels = seen(ground.with_collar(255, 40).write(tmp_path / "a.tif", nodata=255))
    assert (pixels[50:56, 50:66] == 255).all()
    assert not pixels[:40].any()


def test_the_recorded_view_gives_the_pixels_that_were_searched(tmp_path):
    path = sample().write(tmp_path / "a.tif")
    succeeds("new", path, "-o", tmp_path / "a.gpkg", "--gsd", 0.4)
    succeeds("view", path, "-o", tmp_path / "view.tif", "--gsd", 0.4)
    (run,) = read_runs(tmp_path / "a.gpkg").values()
    assert json.loads(layer(tmp_path / "a.gpkg", "runs").view[0]) == json.loads(msgspec.json.encode(run.view))
    with Scene(run.source, run.view) as scene, rasterio.open(tmp_path / "view.tif") as view:
        assert (view.read().transpose(1, 2, 0) == scene.read(0, 0, 750, 750)).all()
        assert view.bounds == pytest.approx((593_000, 5_746_700, 593_300, 5_747_000))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reading")


@settings(max_examples=30)
@given(st.floats(0.2, 4), st.sampled_from([1, 2, 3, 4]), st.tuples(st.integers(-40, 60), st.integers(-40, 60)))
def test_a_pixel_is_the_same_in_every_window(folder, gsd_m, reduction, corner):
    with open_scene(noise(3, 301, 403).write(folder / "noise.tif"), gsd_m=gsd_m) as scene:
        whole, (left, top) = scene.read(-40, -40, 200, 200, reduction).astype(int), corner
        window = scene.read(left, top, 77, 50, reduction)
    assert np.abs(window - whole[top + 40 : top + 90, left + 40 : left + 117]).max() <= 1


@settings(max_examples=30)
@given(st.floats(0.2, 3), st.sampled_from([1, 4]), st.sampled_from([1, 0.6]))
def test_resampling_leaves_things_where_they_are(folder, gsd_m, reduction, aspect):
    y, x = np.mgrid[:400, :600] + 0.5
    blob = (255 * np.exp(-((x - 451.3) ** 2 + (y - 240.8) ** 2) / 1200)).round().astype(np.uint8)
    ground = Ground(blob[None], HALF_METRE @ Affine.scale(aspect, 1))
    with Scene(ground.write(folder / "blob.tif"), View((1,), gsd_m=gsd_m)) as scene:
        moments = cv2.moments(scene.read(0, 0, scene.width, scene.height, reduction)[..., 0].copy())
        centre = (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5) * reduction
        tolerance_m = 0.05 * max(0.5, gsd_m * reduction)
        assert scene.to_file_pixels(centre) == pytest.approx([451.3, 240.8], abs=tolerance_m / (0.5 * aspect))
        assert scene.transform @ tuple(centre) == pytest.approx(ground.transform @ (451.3, 240.8), abs=tolerance_m)


@pytest.mark.parametrize(
    ("pixel_m", "expected_m", "said"),
    [
        ((0.06, 0.06), 0.265, "reduced from 0.06"),
        ((0.15, 0.15), 0.2, "reduced from 0.15"),
        ((0.3, 0.3), 0.3, "at its own 0.3"),
        ((0.5, 0.5), 0.35, "enlarged from 0.5"),
        ((0.25, 0.6), 0.4, "enlarged from 0.6"),
        ((1.5, 1.5), 1.0, "small objects will be missed"),
    ],
)
def test_resolution_is_chosen_to_suit_the_model_and_said(pixel_m, expected_m, said, tmp_path, caplog):
    caplog.set_level("INFO", "aqe")
    ground = noise()._replace(transform=HALF_METRE @ Affine.scale(2) @ Affine.scale(*pixel_m))
    with open_scene(ground.write(tmp_path / "a.tif"), SUITS_M) as scene:
        assert (scene.transform.a, -scene.transform.e) == pytest.approx((expected_m, expected_m), rel=0.02)
    assert said in caplog.text


def test_imagery_far_too_coarse_is_refused_unless_the_user_insists(tmp_path):
    path = noise()._replace(transform=HALF_METRE @ Affine.scale(20)).write(tmp_path / "a.tif")
    status, events = aqe("detect", path, "-o", tmp_path / "a.gpkg")
    assert status == 1
    assert "far too coarse: its pixels are 10 m" in events[-1]["message"]
    succeeds("detect", path, "-o", tmp_path / "a.gpkg", "--gsd", 10)
    with pytest.raises(RasterError, match="more than 16 times"):
        open_scene(path, gsd_m=0.01)


def test_stripes_are_noticed_even_within_a_vrt(tmp_path):
    striped = [noise(1, 64, 600).write(tmp_path / f"{name}.tif") for name in "ab"]
    paths = [
        noise(1, 64, 600).write(tmp_path / "c.tif", tiled=True),
        striped[0],
        write_vrt(tmp_path / "d.vrt", striped),
    ]
    for path, expected in zip(paths, [0, 600, 1200], strict=True):
        with open_scene(path) as scene:
            assert scene.cached_bytes_a_row == expected


def test_a_scene_reads_alike_from_many_threads_and_after_travelling(tmp_path):
    with open_scene(sample().write(tmp_path / "a.tif", tiled=True, compress="deflate"), SUITS_M) as scene:
        expected = scene.read(30, 40, 500, 500)
        with pickle.loads(pickle.dumps(scene)) as copy, ThreadPoolExecutor(8) as pool:
            assert all((each == expected).all() for each in pool.map(lambda _: copy.read(30, 40, 500, 500), range(16)))


def test_a_warped_pixel_is_the_same_in_every_window(tmp_path):
    ground = noise(3, 900, 1500)._replace(transform=Affine(4e-6, 1e-6, 4, 0, -3e-6, 52), crs="EPSG:4326")
    with open_scene(ground.write(tmp_path / "a.tif")) as scene:
        window = scene.read(300, 130, 700, 400)
    assert (window == seen(tmp_path / "a.tif")[130:530, 300:1000]).all()


@pytest.mark.parametrize("turn_deg", [20, 45, 70])
def test_a_warp_keeps_detail_however_the_file_is_turned(turn_deg, tmp_path):
    turned = HALF_METRE @ Affine.rotation(turn_deg)
    points = [GroundControlPoint(y, x, *(turned @ (x, y))) for x in (0, 600) for y in (0, 600)]
    values = np.random.default_rng(0).integers(64, 192, (3, 600, 600), np.uint8)
    with open_scene(Ground(values, None).write(tmp_path / "a.tif", gcps=points)) as scene:
        assert scene.read(250, 250, 200, 200).std() > 0.75 * values.std()
