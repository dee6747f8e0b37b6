"""Counts by zone and class."""

import json
import shutil

import geopandas
import numpy as np
import pandas
import pyogrio
import pytest
import shapely

import aqe_engine
from support.car_park import append, execute
from support.command import aqe, fails, succeeds
from support.counting import CAR, CarPark, area, zones
from support.places import ROOT
from support.rasters import noise

ZONES = zones(west=(0, 0, 100, 100), east=(100, 0, 200, 100), both=(50, 0, 150, 100), empty=(0, 200, 100, 300))


@pytest.fixture
def park(tmp_path):
    park = CarPark(tmp_path)
    park.add([(10, 10), (60, 10), (110, 10)], confidence=0.8)
    park.add([(20, 20)], "accepted", 0.4)
    park.add([(30, 30)], "rejected")
    park.add([(160, 40)], "added", np.nan, name="Small vehicle")
    park.add([(70, 50)], confidence=0.1, layer="candidates")
    park.add([(70, 70)], name="ship")
    return park


@pytest.fixture
def zone_file(tmp_path):
    ZONES.to_file(tmp_path / "zones.gpkg")
    return tmp_path / "zones.gpkg"


def of_class(table, *columns, name=CAR):
    rows = table.loc[table["class"] == name, list(columns)].astype(object)
    return rows.where(rows.notna(), None).to_numpy().squeeze().tolist()


def test_every_zone_and_class_has_a_row_that_follows_the_decisions(park):
    table = aqe_engine.count(park.path, ZONES)
    assert len(table) == 4 * 15
    assert of_class(table, "zone", "boxes", "estimate", "low", "high", "searched", "basis") == [
        ["west", 3, 2.7, None, None, 1, "model"],
        ["east", 2, 1.8, None, None, 1, "model"],
        ["both", 2, 1.7, None, None, 1, "model"],
        ["empty", 0, 0, None, None, 1, "model"],
    ]
    assert of_class(table, "boxes", name="ship") == [1, 0, 1, 0]
    assert of_class(aqe_engine.count([park.path]), "zone", "boxes", "searched") == ["all", 5, 1]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:28992", "EPSG:2263"])
def test_zones_may_be_in_any_crs(park, crs):
    table = aqe_engine.count(park.path, ZONES.to_crs(crs))
    assert of_class(table, "boxes", "searched") == [[3, 1], [2, 1], [2, 1], [0, 1]]
    assert table.crs == crs


def test_zones_that_reach_round_the_world_are_counted(park):
    shapes = [shapely.box(-180, -90, 180, 90), shapely.box(90, -10, 100, 10), shapely.box(-178, 50, -170, 53)]
    table = aqe_engine.count(park.path, geopandas.GeoDataFrame(geometry=shapes, crs=4326))
    assert of_class(table, "zone", "boxes", "estimate") == [["1", 5, 4.5], ["2", 0, None], ["3", 0, None]]


def test_a_box_on_a_border_is_in_one_zone_only(park):
    park.add([(100, 90)])
    assert sum(of_class(aqe_engine.count(park.path, ZONES[:2]), "boxes")) == 6


def test_unsearched_ground_is_never_reported_as_empty(park):
    park.leave_out(area(0, 150, 400, 400))
    table = aqe_engine.count(park.path, zones(half=(0, 100, 50, 200), none=(0, 200, 9, 300), off=(-300, 0, 100, 100)))
    assert of_class(table, "estimate", "searched", "basis") == [
        [0, 0.5, "model"],
        [None, 0, "not searched"],
        [2.7, 0.25, "model"],
    ]


def test_a_class_that_no_model_looked_for_is_counted_only_where_it_was_checked(park):
    park.add([(10, 80), (110, 80)], "added", np.nan, name="crane")
    park.check(area(0, 0, 100, 100), ["crane"])
    assert of_class(aqe_engine.count(park.path, ZONES[:3]), "boxes", "estimate", "searched", "basis", name="crane") == [
        [1, 1, 0, "checked"],
        [1, None, 0, "not searched"],
        [1, None, 0, "not searched"],
    ]


def test_a_class_searched_in_a_forgotten_part_of_a_raster_is_not_reported_as_absent_from_the_rest(park):
    park.forget_ground()
    columns = "source, view, card"
    park.execute("UPDATE runs SET settings = ?", json.dumps({"classes": [CAR], "area": "north.gpkg"}))
    again = f"INSERT INTO runs (run, settings, {columns}) SELECT 2, ?, {columns} FROM runs"
    park.execute(again, json.dumps({"classes": ["ship"]}))
    park.append("detections", [area(1, 1, 5, 5)], status="unreviewed", score=0.5, run=2, **{"class": "ship"})
    table = aqe_engine.count(park.path, ZONES[::3])
    assert of_class(table, "estimate", "searched", "basis") == [[2.7, None, "model"], [None, None, "unknown"]]
    assert of_class(table, "searched", name="ship") == [1, 1]


def test_a_wholly_checked_zone_is_exact(park):
    park.check(area(0, 0, 100, 50))
    park.check(area(0, 50, 100, 100))
    table = aqe_engine.count(park.path, ZONES[:3])
    assert of_class(table, "estimate", "low", "high", "basis") == [
        [3, 3, 3, "checked"],
        [1.8, None, None, "model"],
        [1.8, None, None, "model"],
    ]
    assert set(of_class(table, "basis", name="ship")) == {"model"}


def test_merged_runs_each_speak_for_their_own_classes_and_area_without_the_raster(tmp_path, caplog):
    raster = noise(1, 200, 200).write(tmp_path / "a.tif")
    for name, bounds in ((CAR, (0, 0, 60, 100)), ("ship", (40, 0, 80, 100))):
        zones(area=bounds).to_file(tmp_path / "area.gpkg")
        succeeds("detect", raster, "-o", tmp_path / f"{name}.gpkg", "--classes", name, "--area", tmp_path / "area.gpkg")
    raster.unlink()
    path = tmp_path / f"{CAR}.gpkg"
    quarters = zones(**{str(x): (x, 0, x + 25, 100) for x in range(0, 100, 25)})
    assert of_class(aqe_engine.count(path, quarters), "searched") == pytest.approx([1, 1, 0.4, 0], abs=0.02)

    # As the plugin merges: the second run's row joins the first, and the gap that is left is the one they share.
    append(
        path, "unsearched", [shapely.MultiPolygon([area(80, 0, 100, 100)])], {"reason": "outside the area", "run": 1}
    )
    execute(path, "DELETE FROM unsearched WHERE fid = 1")
    second = geopandas.read_file(tmp_path / "ship.gpkg", layer="runs").assign(run=2)
    pyogrio.write_dataframe(second, path, "runs", append=True)
    table = aqe_engine.count(path, quarters)
    assert of_class(table, "searched") == pytest.approx([1, 1, 0.4, 0], abs=0.02)
    assert of_class(table, "searched", name="ship") == pytest.approx([0, 0.4, 1, 0.2], abs=0.02)
    assert "not known" not in caplog.text


def test_an_older_review_without_its_raster_is_counted_but_no_zone_is_called_empty(park, tmp_path, zone_file):
    park.forget_ground()
    (tmp_path / "away").mkdir()
    moved = shutil.move(park.raster, tmp_path / "away")
    _, events = aqe("count", park.path, "--zones", zone_file, "-o", tmp_path / "a.csv")
    assert any("needs its raster" in event.get("message", "") for event in events)
    table = pandas.read_csv(tmp_path / "a.csv")
    assert of_class(table, "boxes", "estimate", "searched")[::3] == [[3, 2.7, None], [0, None, None]]
    succeeds("count", park.path, "--zones", zone_file, "--raster", moved, "-o", tmp_path / "b.csv")
    assert set(pandas.read_csv(tmp_path / "b.csv")["searched"]) == {1}


def test_a_rasters_address_is_not_fetched_unasked(park, caplog, monkeypatch):
    monkeypatch.setattr("aqe_engine.analysis.coverage.open_raster", lambda *_: pytest.fail("it was opened"))
    park.forget_ground()
    park.execute("UPDATE runs SET source = 'https://example.invalid/scene.tif', relative_source = NULL")
    assert of_class(aqe_engine.count(park.path), "boxes", "searched") == [5, None]
    assert "only if --raster names it" in caplog.text


def test_reviews_of_one_name_are_told_apart_by_their_folders(park, tmp_path):
    (tmp_path / "may").mkdir()
    table = aqe_engine.count([park.path, shutil.copy(park.path, tmp_path / "may")])
    assert of_class(table, "review") == [f"{tmp_path.name}/review", "may/review"]


def test_several_reviews_make_a_series_by_date(tmp_path):
    june = CarPark(tmp_path, "a", "--date", "2026-06-01")
    may = CarPark(tmp_path, "b", "--date", "2026-05-01")
    june.add([(10, 10)])
    table = aqe_engine.count([june.path, may.path], ZONES[:1])
    assert of_class(table, "date", "review", "boxes") == [["2026-05-01", "b", 0], ["2026-06-01", "a", 1]]


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_review_is_counted_as_it_is(tmp_path, version):
    review = shutil.copy(ROOT / f"tests/fixtures/review-v{version}.gpkg", tmp_path)
    standing = geopandas.read_file(review, layer="detections").query("status != 'rejected'")
    assert aqe_engine.count(review)["boxes"].sum() == len(standing) > 0


def test_a_picture_is_counted_in_its_pixels(tmp_path):
    picture = noise()._replace(transform=None, crs=None).write(tmp_path / "picture.png")
    succeeds("detect", picture, "-o", tmp_path / "picture.gpkg")
    half = geopandas.GeoDataFrame(geometry=[shapely.box(32, -64, 96, 0)])
    assert of_class(aqe_engine.count(tmp_path / "picture.gpkg", half), "searched") == 0.5
    with pytest.raises(aqe_engine.AqeError, match="only one of the two is georeferenced"):
        aqe_engine.count(tmp_path / "picture.gpkg", ZONES)


@pytest.mark.parametrize("suffix", [".csv", ".gpkg", ".geojson", ".shp", ".fgb", ".kml"])
def test_a_count_is_written_in_any_format_and_replaced_only_when_asked(park, zone_file, tmp_path, suffix):
    command = ("count", park.path, "--zones", zone_file, "-o", tmp_path / f"counts{suffix}")
    assert succeeds(*command)["rows"] == 60
    assert "already exists" in fails(*command)
    written = geopandas.read_file(succeeds(*command, "--overwrite")["output"])
    assert len(written) == 60
    if suffix != ".kml":
        assert list(map(int, of_class(written, "boxes"))) == [3, 2, 2, 0]
    assert "one of the inputs" in fails(*command[:-1], zone_file, "--overwrite")


def test_zones_are_named_by_any_field_and_stay_text_in_a_spreadsheet(park, tmp_path):
    named = ZONES[:3].rename(columns={"name": "NAME"}).assign(NAME=["=1+1", None, "Põhja"], plot=[7, None, 9])
    named.to_file(tmp_path / "zones.shp")
    command = ("count", park.path, "--zones", tmp_path / "zones.shp", "--overwrite", "-o", tmp_path / "counts.csv")
    assert of_class(pandas.read_csv(succeeds(*command)["output"]), "zone") == ["'=1+1", "2", "Põhja"]
    assert of_class(aqe_engine.count(park.path, tmp_path / "zones.shp", "plot"), "zone") == ["7", "2", "9"]
    assert "no field lot. It has: NAME, plot" in fails(*command, "--zone-field", "lot")


def test_a_zone_that_crosses_itself_is_mended_and_a_point_is_left_out(park, caplog):
    a, b, c, d = area(0, 0, 100, 100).exterior.coords[:4]
    table = aqe_engine.count(park.path, ZONES[:3].set_geometry([shapely.Polygon([a, c, b, d]), shapely.Point(a), None]))
    assert of_class(table, "zone", "searched") == ["west", 1]
    assert "not polygons: east, both" in caplog.text


def test_bad_input_is_named(park, zone_file, tmp_path):
    output = ("-o", tmp_path / "counts.csv")
    (tmp_path / "notes.txt").write_text("three car parks")
    assert "is not a review" in fails("count", zone_file, *output)
    assert "no file" in fails("count", park.path, "--zones", tmp_path / "none.gpkg", *output)
    assert "cannot be read" in fails("count", park.path, "--zones", tmp_path / "notes.txt", *output)
    assert "no zones" in fails("count", park.path, "--zone-field", "name", *output)
    assert "known vector format" in fails("count", park.path, "-o", tmp_path / "counts.xls")
    assert not (tmp_path / "counts.csv").exists()


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".csv"])
def test_a_comparison_is_a_result_that_can_be_replaced(park, tmp_path, suffix):
    later = CarPark(tmp_path, "later").path
    command = ("compare", park.path, later, "-o", tmp_path / f"changes{suffix}", "--overwrite")
    succeeds(*command)
    assert sum(succeeds(*command)["counts"].values()) == len(aqe_engine.compare(park.path, later)) == 6
