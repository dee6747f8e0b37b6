"""Exporting some of a review's boxes, or in another shape."""

import json
import subprocess
import sys

import geopandas
import numpy as np
import pytest

import aqe_engine
from support.command import fails, succeeds
from support.counting import CAR, CarPark, area, zones

ZONES = zones(west=(0, 0, 100, 100), middle=(50, 0, 150, 100)).to_crs(4326)


@pytest.fixture
def park(tmp_path):
    park = CarPark(tmp_path)
    park.add([(10, 10)], confidence=0.9)
    park.add([(60, 10)], confidence=0.4)
    park.add([(110, 10)], "accepted", 0.3)
    park.add([(160, 10)], "added", np.nan, name="=Crane, tall")
    park.add([(30, 30)], "rejected")
    return park


@pytest.mark.parametrize(
    ("options", "places", "left_out"),
    [
        (["--reviewed"], [110, 160], {"not reviewed": 2}),
        (["--classes", "Small vehicle"], [10, 60, 110], {"of another class": 1}),
        (["--classes", '"=crane, tall",ship'], [160], {"of another class": 3}),
        (["--min-confidence", 0.5], [10, 110, 160], {"under a confidence of 0.5": 1}),
        (["--classes", "ship", "--centres", "--crs", "EPSG:32631"], [], {"of another class": 4}),
    ],
)
def test_only_the_chosen_boxes_are_written(park, tmp_path, options, places, left_out):
    result = succeeds("export", park.path, "-o", tmp_path / "out.gpkg", *options)
    assert (result["written"], result["left_out"]) == (len(places), {"rejected": 1, **left_out})
    assert (geopandas.read_file(result["output"]).centroid.x - area(0, 0, 0, 0).bounds[0]).round().tolist() == places


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".fgb", ".geojson", ".csv", ".kml"])
def test_centres_bear_their_zones_names_in_another_crs_and_can_be_replaced(park, tmp_path, suffix):
    ZONES.to_file(tmp_path / "zones.geojson")
    options = ("--centres", "--crs", "EPSG:4326", "--zones", tmp_path / "zones.geojson", "--overwrite")
    for _ in range(2):
        points = geopandas.read_file(succeeds("export", park.path, "-o", tmp_path / f"a{suffix}", *options)["output"])
    (expected,) = geopandas.GeoSeries([area(10, 10, 10, 10).centroid], crs=32631).to_crs(4326)
    assert points.geometry[0].distance(expected) < 1e-8
    if suffix != ".kml":
        assert points["zone"].fillna("").tolist() == ["west", "west; middle", "middle", ""]
        assert points["class"][3] == ("'" if suffix == ".csv" else "") + "=Crane, tall"
        assert ("quality" if suffix == ".shp" else "angle_quality") in points


def test_python_takes_the_same_choices(park):
    boxes = aqe_engine.read_boxes(park.path, classes=[CAR], min_confidence=0.5, zones=ZONES, crs=28992)
    assert (boxes["zone"].tolist(), boxes.crs.to_epsg()) == (["west", "middle"], 28992)
    assert boxes.area.tolist() == pytest.approx([8, 8], rel=0.01)


def test_choices_that_cannot_be_met_are_refused(park, tmp_path):
    command = ("export", park.path, "-o", tmp_path / "out.geojson")
    assert "no class boat" in fails(*command, "--classes", "boat")
    assert "from 0 to 1" in fails(*command, "--min-confidence", 50)
    assert "not a known CRS" in fails(*command, "--crs", "Mars")
    assert "only longitude and latitude" in fails(*command, "--crs", "EPSG:3857")
    assert "no choice of boxes" in fails(*command[:-1], tmp_path / "chips", "--format", "coco", "--reviewed")
    assert not (tmp_path / "out.geojson").exists()


def test_chips_can_have_coco_labels(park, tmp_path):
    park.check(area(0, 0, 200, 200))
    succeeds("export", park.path, "-o", tmp_path / "chips", "--format", "coco")
    assert any(json.loads(path.read_text())["annotations"] for path in (tmp_path / "chips").rglob("*.json"))


def test_a_process_that_stood_by_without_pandas_can_still_read_tables(park, tmp_path):
    command = json.dumps(["export", str(park.path), "-o", str(tmp_path / "out.csv"), "--centres"])
    subprocess.run([sys.executable, "-m", "aqe_engine", "standby"], input=command, text=True, check=True, timeout=60)
    assert (tmp_path / "out.csv").read_text().count("POINT") == 4
