"""Lengths, widths and azimuths are those on the ellipsoid, whatever the raster's CRS and grid."""

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st

from aqe_engine.geometry.boxes import DETECTION, from_corners
from aqe_engine.imagery.scene import open_scene
from aqe_engine.inference.area import to_grid
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.outputs.dota import DotaSink
from aqe_engine.store.features import box_columns
from support.forms import GEOMETRIES, moved
from support.rasters import noise

GEOD = pyproj.Geod(ellps="WGS84")
CARD = Card(name="test", classes=(ObjectClass("ship"), ObjectClass("tank", round=True)))
PLACES = GEOMETRIES | {
    "polar stereographic": lambda ground, path: moved(ground, 120, -82, "EPSG:3031").write(f"{path}.tif"),
    "another datum": lambda ground, path: moved(ground, -3, 55, "EPSG:27700").write(f"{path}.tif"),
    "northing first": lambda ground, path: moved(ground, 174, -41, "EPSG:2193").write(f"{path}.tif"),
    "westing and southing": lambda ground, path: moved(ground, 29.5, -26, "EPSG:2053").write(f"{path}.tif"),
    "sinusoidal": lambda ground, path: moved(ground, 60, 45, "ESRI:54008").write(f"{path}.tif"),
    "equatorial mercator": lambda ground, path: moved(ground, 9, 0, "EPSG:3857").write(f"{path}.tif"),
}


@pytest.fixture(scope="module", params=PLACES)
def scene(request, tmp_path_factory):
    stored = PLACES[request.param](noise(), tmp_path_factory.mktemp("ground") / "scene")
    with open_scene(stored[0] if isinstance(stored, tuple) else stored, (0.2, 0.35)) as scene:
        yield scene


def columns_of(scene, boxes, labels=0, front=0):
    detections = np.zeros(len(boxes), DETECTION)
    detections["box"], detections["label"] = boxes, labels
    detections["front"] = front
    columns = box_columns(detections, scene, CARD, scene.output_crs)
    return columns | {"geom": shapely.from_wkb(columns["geom"])}


def sides_of(polygon, crs):
    """Return the geodesic azimuths and lengths of a polygon's sides."""
    lon, lat = shapely.get_coordinates(geopandas.GeoSeries([polygon], crs=crs).to_crs(4326)).T
    azimuths, _, lengths = GEOD.inv(lon[:-1], lat[:-1], lon[1:], lat[1:])
    return azimuths, lengths


def turn_between(a_deg, b_deg):
    return abs((a_deg - b_deg + 90) % 180 - 90)


@settings(max_examples=12)
@given(length_m=st.floats(3, 300), ratio=st.floats(1.5, 8), azimuth_deg=st.floats(0, 180))
def test_a_box_round_a_known_object_has_its_measures(scene, length_m, ratio, azimuth_deg):
    centre = pyproj.Transformer.from_crs(scene.crs, 4326, always_xy=True).transform(*(scene.transform @ (40, 50)))
    ends = [GEOD.fwd(*centre, azimuth_deg + turn, length_m / 2)[:2] for turn in (0, 180)]
    (x0, y0), (x1, y1) = shapely.get_coordinates(to_grid(shapely.points(ends), "EPSG:4326", scene))
    length_px = np.hypot(x1 - x0, y1 - y0)
    columns = columns_of(scene, [[40, 50, length_px, length_px / ratio, np.arctan2(y1 - y0, x1 - x0)]])

    assert columns["length_m"][0] == pytest.approx(length_m, rel=0.005)
    assert turn_between(columns["azimuth_deg"][0], azimuth_deg) < 0.2
    assert 0 <= columns["azimuth_deg"][0] < 180
    azimuths, lengths = sides_of(columns["geom"][0], scene.output_crs)
    assert lengths == pytest.approx([columns["width_m"][0], columns["length_m"][0]] * 2, rel=0.005)
    assert (turn_between(azimuths, azimuth_deg + np.array([90, 0, 90, 0])) < 0.2).all()
    assert columns["width_m"][0] == pytest.approx(length_m / ratio, rel=0.04)


def test_measures_follow_the_projection_across_a_wide_scene(tmp_path):
    mercator = noise()._replace(crs="EPSG:3857", transform=Affine(0.6, 0, 0, 0, -0.6, 8_400_000))
    boxes = [[x, y, 300, 100, 0.4] for x in (-5, 127, 129, 900_000) for y in (-5, 127, 129, 900_000)]
    with open_scene(mercator.write(tmp_path / "a.tif")) as scene:
        columns = columns_of(scene, boxes)
    assert np.ptp(columns["length_m"]) > 5
    for polygon, length_m in zip(columns["geom"], columns["length_m"], strict=True):
        assert sides_of(polygon, 3857)[1][1] == pytest.approx(length_m, abs=0.002)


def test_the_model_sees_square_unmirrored_ground_pixels(scene):
    pixel = shapely.Polygon([scene.transform @ corner for corner in ((0, 0), (1, 0), (1, 1), (0, 1))])
    azimuths, lengths = sides_of(pixel, scene.crs)
    assert lengths == pytest.approx(scene.view.gsd_m, rel=0.02)
    assert (azimuths[1] - azimuths[0]) % 360 == pytest.approx(90, abs=2)


def test_both_spellings_of_a_box_give_one_azimuth_and_round_or_square_ones_none(tmp_path):
    north_up = noise()._replace(transform=Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000))
    theta = np.radians(156 - 90)
    boxes = [[9, 9, 30, 10, theta], [9, 9, 10, 30, theta + np.pi / 2], [9, 9, 11, 10, theta], [9, 9, 30, 10, theta]]
    with open_scene(north_up.write(tmp_path / "a.tif")) as scene:
        columns = columns_of(scene, boxes, [0, 0, 0, 1])
    np.testing.assert_allclose(columns["azimuth_deg"], [156, 156, np.nan, np.nan], atol=0.02)
    corners = shapely.get_coordinates(columns["geom"][:1])[None, :4]
    assert from_corners(corners)[0, :2] == pytest.approx([500_002.7, 4_999_997.3], abs=1e-4, rel=0)


def aircraft(scene, heading_deg):
    """Return a box 30 m from tail to nose and 33 m across its wings."""
    centre = pyproj.Transformer.from_crs(scene.crs, 4326, always_xy=True).transform(*(scene.transform @ (40, 50)))
    turns_and_metres = ((0, 15), (90, 16.5))
    ends = [GEOD.fwd(*centre, heading_deg + turn, metres)[:2] for turn, metres in turns_and_metres]
    nose, wing = shapely.get_coordinates(to_grid(shapely.points(ends), "EPSG:4326", scene)) - (40, 50)
    return [40, 50, 2 * np.hypot(*nose), 2 * np.hypot(*wing), np.arctan2(nose[1], nose[0])]


@pytest.mark.parametrize("heading_deg", [20, 130, 200, 310])
def test_measures_follow_the_body_and_a_heading_is_given_only_where_it_is_sure(scene, heading_deg):
    columns = columns_of(scene, [aircraft(scene, heading_deg)] * 3, front=[0.9, 0.89, 0])
    np.testing.assert_allclose(columns["heading_deg"], [heading_deg, np.nan, np.nan], atol=0.2)
    np.testing.assert_allclose(columns["azimuth_deg"], [heading_deg % 180, heading_deg % 180, np.nan], atol=0.2)
    np.testing.assert_allclose(columns["length_m"], [30, 30, 33], rtol=0.02)


def test_dota_text_starts_at_the_front_left_and_runs_clockwise(scene, tmp_path):
    x, y, length, _, theta = box = aircraft(scene, 250)
    sink = DotaSink(tmp_path / "dota", CARD, 0)
    sink.begin(scene)
    sink.add(np.array([(box, 0, 0.8, 0.02, 0.51)], DETECTION), scene)
    (path,) = (tmp_path / "dota").iterdir()
    points = np.array(path.read_text().split()[:8], float).reshape(4, 2)
    nose = scene.to_file_pixels(np.array([x + length / 2 * np.cos(theta), y + length / 2 * np.sin(theta)]))
    assert points[:2].mean(0) == pytest.approx(nose, abs=0.1)
    assert shapely.LinearRing(points).is_ccw  # which is clockwise where y runs down
