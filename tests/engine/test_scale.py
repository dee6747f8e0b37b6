"""Each class is looked for at the resolution that it was learnt at, whatever the raster and wherever on it."""

import json
import math

import cv2
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from PIL import Image

import aqe_engine
from aqe_engine.geometry.ground import on_ground
from aqe_engine.imagery.camera import camera_gsd
from aqe_engine.imagery.scene import open_scene
from aqe_engine.inference import scale
from aqe_engine.inference.passes import plan_raster
from aqe_engine.inference.plan import open_for
from aqe_engine.inference.tiling import CELL_PX
from aqe_engine.models.card import Architecture, Card, ObjectClass
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Silence
from support.command import aqe, succeeds
from support.matching import layer
from support.models import copy_of_fast
from support.places import SAMPLE, reference
from support.rasters import Ground, noise, sample
from support.sparse import write_mosaic

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

FOCAL, EQUIVALENT, PLANE_RESOLUTION, PLANE_UNIT, TAKEN_WIDTH = 0x920A, 0xA405, 0xA20E, 0xA210, 0xA002
DJI = 'drone-dji:RelativeAltitude="+50.00" drone-dji:GimbalPitchDegree="-90.00">'


def write_frame(path, pixels, exif=None, xmp=">"):
    tags = Image.Exif()
    tags.get_ifd(0x8769).update(exif or {})
    packet = f'<?xpacket begin=""?><x:xmpmeta><rdf:Description {xmp}</rdf:Description></x:xmpmeta>'
    Image.fromarray(pixels).save(path, quality=95, exif=tags, xmp=packet.encode())
    return path


def notes_of(*arguments):
    status, events = aqe(*arguments)
    assert status == 0, events
    return " ".join(event.get("message", "") for event in events)


def test_a_class_with_a_range_of_its_own_is_found_as_at_that_resolution(tmp_path):
    fine = aqe_engine.detect(SAMPLE, min_score=0.1)
    coarse = aqe_engine.detect(SAMPLE, min_score=0.1, gsd=0.7)
    name = coarse["class"].mode()[0]
    classes = json.loads((find_model("fast").folder / "card.json").read_text())["classes"]
    ranged = [each | {"gsd_m": [0.7, 0.7]} if each["name"] == name else each for each in classes]
    command = ("detect", SAMPLE, "--model", copy_of_fast(tmp_path / "model", classes=ranged), "--min-score", 0.1)
    succeeds(*command, "-o", tmp_path / "a.gpkg", "--preview", tmp_path / "a.png")
    succeeds(*command, "-o", tmp_path / "dota", "--format", "dota")

    found = layer(tmp_path / "a.gpkg")
    expected = [*coarse.geometry[coarse["class"] == name], *fine.geometry[fine["class"] != name]]
    assert sorted(found.geometry.to_wkt()) == sorted(type(found.geometry)(expected).to_wkt())
    assert len(layer(tmp_path / "a.gpkg", "runs")) == 1
    rows = np.loadtxt(tmp_path / "dota" / "rotterdam.txt", usecols=range(8)).reshape(-1, 4, 2)
    with rasterio.open(SAMPLE) as file:
        xs, _ = file.transform @ tuple(rows.mean(1).T)
    assert sorted(xs) == pytest.approx(sorted(found.centroid.x), abs=0.02)


@pytest.mark.parametrize(
    ("native_m", "is_picture", "asked", "expected"),
    [
        (0.05, False, {}, {0.265: ("ship", "old"), 0.05: ("cone",)}),
        (0.05, False, {"classes": ("cone",)}, {0.05: ("cone",)}),
        (0.05, False, {"gsd": 0.1}, {0.1: ("ship", "old", "cone")}),
        (0.6, False, {}, {0.4: ("ship", "old", "cone")}),
        (0.05, True, {}, {0.265: ("ship",), None: ("old",), 0.05: ("cone",)}),
        (0.05, True, {"gsd": 0.05}, {0.265: ("ship", "old"), 0.05: ("cone",)}),
    ],
)
def test_a_raster_is_searched_once_for_each_resolution(native_m, is_picture, asked, expected, tmp_path):
    """`old` was learnt from pictures of unknown scale."""
    classes = (ObjectClass("ship"), ObjectClass("old"), ObjectClass("cone", gsd_m=(0.04, 0.06)))
    model = Model(tmp_path, Card(name="a", classes=classes, gsd_m=(0.2, 0.35), architecture=Architecture(added=(1, 1))))
    place = (None, None) if is_picture else (Affine(native_m, 0, 500_000, 0, -native_m, 5e6), "EPSG:32631")
    path = Ground(noise().values, *place).write(tmp_path / "a.tif")
    options = Options(**asked)
    with open_for(str(path), model, options, Silence(), picture_m=native_m) as scene:
        detectors = [each.detector for each in plan_raster(scene, scene.outline, model, options, "cpu").passes]
    grids = {each.scene.view.gsd_m and round(each.scene.view.gsd_m, 3): each.options.classes for each in detectors}
    assert grids == expected


@pytest.mark.parametrize(
    ("exif", "xmp", "expected_m"),
    [
        ({EQUIVALENT: 24}, DJI, 50 * 36 / 24 / 600),
        ({EQUIVALENT: 24}, DJI.replace("-90", "-30"), 2 * 50 * 36 / 24 / 600),
        ({EQUIVALENT: 24}, DJI.replace("-90", "+0"), 50 * 36 / 24 / 600),
        ({EQUIVALENT: 24}, "><Camera:AboveGroundAltitude>8000/100</Camera:AboveGroundAltitude>", 80 * 36 / 24 / 600),
        ({FOCAL: 8.8, PLANE_RESOLUTION: 4000.0, PLANE_UNIT: 3, TAKEN_WIDTH: 5280}, DJI, 50 * 13.2 / 8.8 / 600),
        ({FOCAL: 8.8}, DJI, None),
        ({EQUIVALENT: 24}, DJI.replace("+50", "-3"), None),
        ({EQUIVALENT: 24}, 'drone-dji:AbsoluteAltitude="+950">', None),
    ],
)
def test_a_camera_gives_the_scale(exif, xmp, expected_m, tmp_path):
    with rasterio.open(write_frame(tmp_path / "a.jpg", np.zeros((400, 600, 3), np.uint8), exif, xmp)) as file:
        assert camera_gsd(file) == pytest.approx(expected_m)


def test_a_frame_is_searched_at_its_cameras_scale_unless_the_user_states_another(tmp_path):
    path = write_frame(tmp_path / "a.jpg", noise(3, 1000, 1500).values.transpose(1, 2, 0), {EQUIVALENT: 24}, DJI)
    notes = notes_of("detect", path, "-o", tmp_path / "a.gpkg")
    assert "give pixels of 0.05 m. If that is wrong, give the size of its pixels with --gsd" in notes
    succeeds("detect", path, "-o", tmp_path / "b.gpkg", "--gsd", 0.3)
    views = [json.loads(layer(tmp_path / name, "runs")["view"][0]) for name in ("a.gpkg", "b.gpkg")]
    assert [view["picture_m"] for view in views] == pytest.approx([0.05, 0.3])


def test_a_picture_that_suits_the_model_is_read_as_it_is_after_cheap_trials(tmp_path, monkeypatch):
    path = Ground(sample().in_bytes().values, None, None).write(tmp_path / "a.png")
    search, tried = scale._search, []
    monkeypatch.setattr(scale, "_search", lambda *given: tried.append(given[-1].size) or search(*given))
    assert "--gsd" in notes_of("detect", path, "-o", tmp_path / "a.gpkg")
    assert json.loads(layer(tmp_path / "a.gpkg", "runs")["view"][0])["gsd_m"] is None
    assert 0 < sum(tried) < 0.15 * 3 * 600**2


def test_a_bare_drone_frame_is_measured_by_its_cars(tmp_path):
    with open_scene(reference("data/rasters/scenes/colorado_cars_15cm.tif"), report=Silence()) as scene:
        pixels = cv2.resize(scene.read(0, 0, scene.width, scene.height), None, fx=3, fy=3)
    path = write_frame(tmp_path / "a.jpg", pixels)
    assert "suggest pixels of about" in notes_of("detect", path, "-o", tmp_path / "a.gpkg")
    assert json.loads(layer(tmp_path / "a.gpkg", "runs")["view"][0])["picture_m"] == pytest.approx(0.05, rel=0.25)
    assert 4 <= (layer(tmp_path / "a.gpkg")["class"] == "small-vehicle").sum() <= 6


def write_latitudes(folder, crs):
    """Write a mosaic with the sample at three latitudes, true to scale at each, and return it and its parts."""
    to_crs = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    is_degrees = crs == "EPSG:4326"
    side = 0.3 / (111_320 if is_degrees else 1)
    left, top = to_crs(10, 62)
    grid = Affine(side, 0, left, 0, -side, top)
    parts = []
    for latitude in (60, 30, 2):
        row = round((~grid @ to_crs(10, latitude))[1] / CELL_PX) * CELL_PX  # so that the model's cells fall alike
        stretch = 1 / math.cos(math.radians(latitude))
        values = cv2.resize(
            sample().in_bytes().values[0], None, fx=stretch * 1.6, fy=1.6 * (1 if is_degrees else stretch)
        )
        part = Ground(values[None], grid @ Affine.translation(0, row), crs).write(folder / f"{latitude}.tif")
        parts.append((part, 0, row))
    return write_mosaic(folder / "a.vrt", (1920, row + 960), parts, grid, crs), [part for part, _, _ in parts]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_a_raster_of_many_latitudes_is_read_on_square_pixels_at_each(crs, tmp_path):
    path, parts = write_latitudes(tmp_path, crs)
    model = find_model("fast")
    with open_for(str(path), model, Options(gsd=0.3), Silence()) as scene:
        passes = plan_raster(scene, scene.outline, model, Options(gsd=0.3), "cpu").passes
    for part in parts:
        with rasterio.open(part) as file:
            place = file.xy(400, 400)
        (grid,) = [
            each.detector.scene.transform
            for each in passes
            if each.area.contains(shapely.Point(~each.detector.scene.transform @ place))
        ]
        sides = on_ground(crs, np.array([place]), np.array([[(grid.a, 0), (0, grid.e)]]))
        assert np.linalg.norm(sides[0], axis=1) == pytest.approx([0.3, 0.3], rel=0.02)


def test_a_raster_of_many_latitudes_finds_at_each_what_a_raster_of_that_place_does(tmp_path):
    path, parts = write_latitudes(tmp_path, "EPSG:4326")
    succeeds("detect", path, "-o", tmp_path / "a.gpkg", "--no-second-look")
    found = layer(tmp_path / "a.gpkg")
    (blank,) = layer(tmp_path / "a.gpkg", "unsearched").geometry
    for part in parts:
        alone = aqe_engine.detect(part, second_look=False)
        with rasterio.open(part) as file:
            ground = shapely.box(*file.bounds)
        assert found.intersects(ground).sum() == pytest.approx(len(alone), rel=0.03, abs=3)
        assert (blank & ground).area < 0.05 * ground.area
