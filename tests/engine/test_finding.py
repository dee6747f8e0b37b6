"""`aqe find`: a few examples bring up the rest of their kind, and nothing that has a box already."""

import subprocess
import sys

import geopandas
import numpy as np
import pytest
import shapely

from aqe_contract.confidence import DEFAULT_SCALING, confidence
from aqe_engine.analysis.finding import search
from aqe_engine.analysis.finding.review import find
from aqe_engine.reporting import Silence
from support.car_park import CARS, GRID, add_boxes, append, execute, on_map, review, scene
from support.command import fails, succeeds
from support.rasters import UTM

DRAWN = [0, 7, 14, 27, 41]
AS_DRAWN = {"status": "added", "score": np.nan, "confidence": np.nan, "class": "Site hut"}


@pytest.fixture
def park(tmp_path):
    return review(tmp_path / "park.gpkg", CARS, [CARS[index] for index in DRAWN], **AS_DRAWN)


def cars_under(shapes):
    """Return the car that each shape has an IoU of 0.5 with, or -1."""
    pairs = np.asarray(shapes)[:, None], on_map(CARS)[None]
    overlaps = shapely.area(shapely.intersection(*pairs)) / shapely.area(shapely.union(*pairs))
    return np.where(overlaps.max(1) >= 0.5, overlaps.argmax(1), -1).tolist()


def test_five_examples_find_the_rest_without_torch_or_onnx(park, tmp_path):
    add_boxes(park, on_map(CARS[1]), **AS_DRAWN | {"status": "rejected", "score": 0.5})
    add_boxes(park, on_map(CARS[2]), "candidates", **{"class": "site-hut", "found_by": "examples"})
    append(park, "checked_areas", on_map((CARS[3][0], CARS[3][1], 20, 20, 0)), {"classes": '["site hut"]', "run": 1})
    stored = park.read_bytes()
    program = "import sys; sys.modules.update(torch=None, onnx=None); from aqe_engine.cli import main; main()"
    arguments = ["find", park, "--class", "site_hut", "-o", tmp_path / "found.gpkg"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=120)

    found = geopandas.read_file(tmp_path / "found.gpkg")
    sure = found.query("confidence >= 0.5")
    assert sorted(cars_under(sure.geometry)) == sorted(set(range(len(CARS))) - {*DRAWN, 1, 3})
    assert np.abs(sure["azimuth_deg"] - 164.5).max() < 15
    assert set(zip(found["class"], found["status"], found["found_by"], found["run"], strict=True)) == {
        ("Site hut", "unreviewed", "examples", 1)
    }
    assert np.allclose(confidence(found["score"], *DEFAULT_SCALING), found["confidence"], atol=0.001)
    assert park.read_bytes() == stored


def test_a_round_class_gets_squares_without_an_azimuth_in_the_area(tmp_path):
    places = [(40 + 45 * column, 50 + 60 * row, 14 + column) for row in range(6) for column in range(8)]
    ground = scene([])
    y, x = np.mgrid[:400, :400] + 0.5
    for column, row, diameter in places:
        ground.values[:, np.hypot(x - column, y - row) < diameter / 2] = 240
    squares = [(column, row, diameter, diameter, 0) for column, row, diameter in places]
    path = review(tmp_path / "beach.gpkg", [], squares[24::5], ground=ground, **AS_DRAWN)
    execute(path, "CREATE TABLE round_classes AS SELECT 'site hut' AS class")
    geopandas.GeoSeries(on_map((200, 100, 400, 200, 0)), crs=UTM).to_file(tmp_path / "north.gpkg")
    succeeds("find", path, "--class", "site hut", "--area", tmp_path / "north.gpkg", "-o", tmp_path / "found.gpkg")

    found = geopandas.read_file(tmp_path / "found.gpkg")
    assert found["azimuth_deg"].isna().all()
    assert np.allclose(found["length_m"], found["width_m"], atol=0.01)
    sure = found.query("confidence >= 0.5")
    _, nearest = shapely.STRtree(on_map(squares)).query_nearest(sure.centroid)
    assert sorted(nearest) == list(range(24))
    assert np.allclose(sure["length_m"], GRID.a * np.array(places)[nearest, 2], rtol=0.2)


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_a_nearby_search_of_a_picture_keeps_to_the_examples_and_says_where_it_looked(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "TILE_PX", 600)
    monkeypatch.setattr(search, "NEARBY_PIXELS", 600**2)
    raster = scene(CARS)._replace(transform=None, crs=None).write(tmp_path / "picture.tif")
    path = tmp_path / "picture.gpkg"
    succeeds("new", raster, "-o", path)
    in_pixels = shapely.transform(on_map(CARS), lambda points: np.column_stack(~GRID @ tuple(points.T)) * (1, -1))
    add_boxes(path, in_pixels[[33, 34, 46]], **AS_DRAWN | {"run": np.nan, "status": None})

    boxes, grounds, share = find(path, "site hut", None, [], Silence(), nearby=True)
    assert share == pytest.approx(0.25, abs=0.02)
    assert grounds[1].bounds == pytest.approx((200, -400, 400, -200), abs=4)
    sure = boxes.query("confidence >= 0.5")
    _, hit = shapely.STRtree(in_pixels).query(sure.centroid, "within")
    assert {31, 32, 35, 43, 44, 45, 47} <= set(hit) <= {*range(30, 36), *range(42, 48)} - {33, 34, 46}


def test_bad_input_is_refused_before_any_work(park, tmp_path):
    output = tmp_path / "found.gpkg"
    assert "has 0 drawn or accepted boxes of “tent”" in fails("find", park, "--class", "tent", "-o", output)
    assert "one of the inputs" in fails("find", park, "--class", "site hut", "-o", park, "--overwrite")
    geopandas.GeoSeries(on_map((5000, 100, 400, 200, 0)), crs=UTM).to_file(tmp_path / "far.gpkg")
    assert "does not touch" in fails("find", park, "--class", "site hut", "--area", tmp_path / "far.gpkg", "-o", output)
    add_boxes(park, on_map([(5000 + 30 * n, 0, 9, 9, 0) for n in range(3)]), **AS_DRAWN | {"class": "tent"})
    assert "has 0 drawn or accepted boxes of “tent”" in fails("find", park, "--class", "tent", "-o", output)
    park.with_suffix(".tif").unlink()
    assert "needs its raster" in fails("find", park, "--class", "site hut", "-o", output)
    assert not output.exists()
