"""What a job writes, in each format."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely

import aqe_engine
from aqe_engine.errors import AqeError
from aqe_engine.store.reader import read_runs
from support.command import aqe, fails, succeeds
from support.forms import FORMS, moved
from support.matching import layer, read_dota
from support.models import copy_of_fast
from support.places import QUESTION_MARK, ROOT, SAMPLE, needs_posix
from support.rasters import sample

FIELDS = [
    "class",
    "score",
    "angle_quality",
    "angle_sigma_deg",
    "azimuth_deg",
    "length_m",
    "width_m",
    "status",
    "run",
    "confidence",
    "heading_deg",
    "auto_decision",
    "found_by",
]
BOX_LAYERS = ("detections", "candidates")
AWKWARD = """=cmd|'x'!A1 "); DROP TABLE runs;-- <b>&é"""


@pytest.fixture(scope="module")
def expected():
    return aqe_engine.detect(SAMPLE)


def test_the_sample_gives_cars_of_a_cars_size(expected):
    cars = expected[expected["class"] == "small-vehicle"]
    assert 40 < len(cars) < 150
    assert 3.5 < cars.length_m.median() < 5.5
    assert 1.5 < cars.width_m.median() < 3.0  # half-metre pixels blur a car a metre wider
    assert expected.azimuth_deg.equals(expected.azimuth_deg.round(2))
    assert list(expected.columns) == [*FIELDS, "geometry"]
    assert expected.angle_quality.to_numpy() == pytest.approx(1 - np.radians(expected.angle_sigma_deg), abs=1e-3)


def test_the_geopackage_is_the_whole_record(tmp_path):
    path = tmp_path / "a.gpkg"
    result = succeeds("detect", SAMPLE, "-o", path, "--candidate-score", 0.1, "--min-score", 0.4)
    layers = {"detections", "candidates", "originals", "checked_areas", "unsearched", "runs", "aqe_format"}
    assert set(pyogrio.list_layers(path)[:, 0]) == layers
    assert result["counts"] == layer(path)["class"].value_counts().to_dict()
    assert 0.1 <= layer(path, "candidates").score.min() < layer(path, "candidates").score.max() <= 0.4
    assert layer(path).score.min() >= 0.4
    assert layer(path).crs == "EPSG:32631"
    (run,) = layer(path, "runs").itertuples()
    assert (run.source, run.model, len(run.model_hash)) == (str(SAMPLE), "fast", 64)
    assert json.loads(run.settings)["min_score"] == 0.4


def test_a_new_review_is_empty_and_a_newer_one_is_refused(tmp_path):
    succeeds("new", SAMPLE, "-o", path := tmp_path / "a.gpkg")
    assert layer(path).empty
    assert layer(path, "unsearched").area.sum() == pytest.approx(300**2, rel=0.01)
    assert read_runs(path)[1].source == str(SAMPLE)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE aqe_format SET version = version + 1")
    with pytest.raises(AqeError, match="newer AQE Detector"):
        read_runs(path)


@needs_posix
def test_a_review_is_read_by_a_path_that_starts_as_a_network_shares_does(tmp_path):
    succeeds("new", SAMPLE, "-o", path := tmp_path / "50% #1?.gpkg")
    assert read_runs(Path(f"/{path}"))[1].source == str(SAMPLE)


@pytest.mark.parametrize("suffix", ["geojson", "fgb", "shp", "kml", "csv"])
def test_every_format_holds_the_same_boxes(suffix, expected, tmp_path):
    succeeds("detect", SAMPLE, "-o", path := tmp_path / f"a.{suffix}")
    found = geopandas.read_file(path)
    found = found.set_crs(found.crs or expected.crs).to_crs(expected.crs)
    nearest = shapely.hausdorff_distance(found.geometry.to_numpy()[:, None], expected.geometry.to_numpy())
    assert len(found) == len(expected)
    assert nearest.min(1).max() < 0.001
    assert found.length_m.astype(float).tolist() == expected.length_m.to_numpy()[nearest.argmin(1)].tolist()
    assert {each.stem for each in tmp_path.iterdir()} == {"a"}


@pytest.mark.parametrize("form", ["antimeridian in degrees", "antimeridian in metres"])
def test_geojson_follows_rfc_7946_across_the_antimeridian(form, tmp_path):
    path, _ = FORMS[form](sample(), tmp_path / "a")
    succeeds("detect", path, "-o", tmp_path / "a.geojson", "--min-score", 0.03)
    document = json.loads((tmp_path / "a.geojson").read_text())
    shapes = np.array([shapely.geometry.shape(feature["geometry"]) for feature in document["features"]])
    parts, longitudes = shapely.get_parts(shapes), shapely.get_coordinates(shapes)[:, 0]
    assert "crs" not in document
    assert len(parts) > len(shapes), "no box was cut"
    assert (longitudes.min(), longitudes.max()) == (-180, 180)
    assert np.abs(longitudes).min() > 179.99
    assert shapely.length(parts).max() < 0.01
    assert shapely.is_ccw(shapely.get_exterior_ring(parts)).all()


def test_a_picture_gives_pixels_and_says_so(tmp_path):
    picture = sample().in_bytes().write(tmp_path / "a.png", crs=None, transform=None)
    _, events = aqe("detect", picture, "-o", tmp_path / "a.gpkg", "--min-score", 0.1)
    assert (events[0]["event"], "pixel coordinates" in events[0]["message"]) == ("warning", True)
    boxes = layer(tmp_path / "a.gpkg")
    assert boxes.crs is None
    assert boxes[["length_m", "width_m", "azimuth_deg"]].isna().all(axis=None)
    succeeds("detect", picture, "-o", tmp_path / "dota", "--format", "dota", "--min-score", 0.1)
    centres = shapely.get_coordinates(read_dota(tmp_path / "dota/a.txt").centroid)
    assert len(centres) > 5
    assert shapely.get_coordinates(boxes.centroid) == pytest.approx(centres * (1, -1), abs=0.01)
    for suffix in ("geojson", "kml"):
        assert "only longitude and latitude" in fails("detect", picture, "-o", tmp_path / f"a.{suffix}")


def test_rasters_on_two_continents_share_a_geojson_but_not_a_utm_zone(tmp_path):
    here = sample().write(tmp_path / "here.tif")
    there = moved(sample(), 94, 1, "EPSG:32646").write(tmp_path / "there.tif")
    succeeds("detect", here, there, "-o", tmp_path / "a.geojson")
    boxes = geopandas.read_file(tmp_path / "a.geojson")
    assert boxes.bounds.minx.round().groupby(boxes.run).unique().map(list).to_dict() == {1: [4], 2: [94]}
    status, events = aqe("detect", here, there, "-o", tmp_path / "a.gpkg")
    assert status == 1
    assert any("there.tif lies outside the first raster's CRS" in event.get("message", "") for event in events)


def test_the_preview_shows_the_boxes_on_the_imagery(tmp_path):
    succeeds(
        "detect", SAMPLE, "-o", tmp_path / "dota", "--format", "dota", "--preview", tmp_path / "a.png", "--gsd", 0.4
    )
    picture = cv2.imread(str(tmp_path / "a.png"))[:749]
    rows, columns = np.nonzero(np.ptp(picture, axis=2) > 40)
    outlines = read_dota(tmp_path / "dota/rotterdam.txt").boundary.union_all()
    assert len(rows) > 500
    assert shapely.distance(outlines, shapely.points(np.c_[columns + 0.5, rows + 0.5] * 0.8)).max() < 1.5


def test_awkward_class_names_and_paths_stay_text(tmp_path):
    folder = tmp_path / "it's 100% #1 & [more]; ok!"
    folder.mkdir()
    model = copy_of_fast(folder / "model", {"small-vehicle": AWKWARD})
    raster = sample().write(folder / f"=a'b!c;d{QUESTION_MARK}e#f.tif")
    only = '"' + AWKWARD.replace('"', '""') + '"'
    for name in ("o'ut!.gpkg", "o;ut.geojson", f"o{QUESTION_MARK}ut.kml", "=out.csv"):
        result = succeeds("detect", raster, "-o", folder / name, "--model", model, "--classes", only)
        assert list(result["counts"]) == [AWKWARD]
    assert read_runs(folder / "o'ut!.gpkg")[1].source == str(raster)
    assert json.loads((folder / "o;ut.geojson").read_bytes())["features"][0]["properties"]["class"] == AWKWARD
    assert b"&lt;b&gt;&amp;" in (folder / f"o{QUESTION_MARK}ut.kml").read_bytes()
    with (folder / "=out.csv").open(encoding="utf-8-sig") as file:
        assert {row["class"] for row in csv.DictReader(file)} == {f"'{AWKWARD}"}


def test_options_may_come_from_numpy():
    names = np.array(["roundabout"])
    for classes in (names, list(names), set(names)):
        boxes = aqe_engine.detect(SAMPLE, classes=classes, min_score=np.float32(0.25), bands=np.array([1]))
        assert boxes["class"].tolist() == ["roundabout"]


def test_classes_are_recorded_as_the_model_spells_them(tmp_path):
    succeeds("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--classes", "Small vehicle")
    assert json.loads(layer(tmp_path / "a.gpkg", "runs").settings[0])["classes"] == ["small-vehicle"]


def test_a_box_has_its_classs_confidence_and_a_number_that_no_candidate_has(tmp_path):
    model = copy_of_fast(tmp_path / "model")
    card = json.loads((model / "card.json").read_text())
    for each in card["classes"]:
        each["confidence"] = [1, 0] if each["name"] == "small-vehicle" else [1, -50]
    (model / "card.json").write_text(json.dumps(card))
    succeeds("detect", SAMPLE, "-o", path := tmp_path / "a.gpkg", "--candidate-score", 0.1, "--model", model)
    boxes, candidates = (geopandas.read_file(path, layer=name, fid_as_index=True) for name in BOX_LAYERS)
    assert boxes.confidence.tolist() == pytest.approx(boxes.score * (boxes["class"] == "small-vehicle"), abs=2e-4)
    assert sorted([*boxes.index, *candidates.index]) == list(range(1, len(boxes) + len(candidates) + 1))


def test_a_review_of_version_1_is_exported_with_the_default_confidence(tmp_path):
    succeeds("export", ROOT / "tests/fixtures/review-v1.gpkg", "-o", tmp_path / "a.gpkg")
    boxes = layer(tmp_path / "a.gpkg")
    expected = 1 / (1 + np.exp(-3.2 * np.log(boxes.score / (1 - boxes.score)) - 1.07))
    assert boxes.confidence.tolist() == pytest.approx(expected.tolist(), abs=1e-4, nan_ok=True)


def test_a_run_records_the_imagerys_date_unless_told_another(tmp_path):
    with rasterio.open(path := sample().write(tmp_path / "a.tif"), "r+") as file:
        file.update_tags(TIFFTAG_DATETIME="2026:01:01 00:00:00")
        file.update_tags(ns="IMAGERY", ACQUISITIONDATETIME="2019-08-31 10:45:00")
    for raster, options, date in (
        (path, (), "2019-08-31"),
        (path, ("--date", "2020-02-29"), "2020-02-29"),
        (SAMPLE, (), None),
    ):
        succeeds("new", raster, "-o", tmp_path / "a.gpkg", "--overwrite", *options)
        assert read_runs(tmp_path / "a.gpkg")[1].date == date
    assert "such as 2026-03-31" in fails("new", path, "-o", tmp_path / "b.gpkg", "--date", "01/02/2024")


def test_a_review_finds_its_raster_by_the_way_from_it(tmp_path):
    (tmp_path / "job/imagery/2026").mkdir(parents=True)
    succeeds("new", sample().write(tmp_path / "job/imagery/2026/a.tif"), "-o", tmp_path / "job/reviews/a.gpkg")
    shutil.copytree(tmp_path / "job", tmp_path / "copy")
    assert read_runs(tmp_path / "copy/reviews/a.gpkg")[1].source == str(tmp_path / "copy/imagery/2026/a.tif")
    (tmp_path / "job/reviews/a.gpkg").rename(tmp_path / "alone.gpkg")
    assert read_runs(tmp_path / "alone.gpkg")[1].source == str(tmp_path / "job/imagery/2026/a.tif")
