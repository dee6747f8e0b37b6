"""What a review and a polygon layer teach, and how their ground is split."""

import json
import shutil
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pytest
import rasterio.shutil
import shapely
from affine import Affine

from aqe_engine.errors import AqeError
from aqe_engine.reporting import Reporter, Silence
from aqe_training.labels import read_labels
from aqe_training.labels.split import hold_out
from support.command import fails, succeeds
from support.places import QUESTION_MARK
from support.rasters import HALF_METRE, UTM, Ground, noise
from support.reviews import Reviewing, assert_boxes, boxes_on_scene, checked_at, polygon

A, B, C = (100, 100, 40, 16, 0.5), (398, 300, 30, 10, 1.0), (700, 600, 20, 10, 2.0)


@pytest.fixture
def raster(tmp_path):
    return noise(1, 800, 800).write(tmp_path / "town.tif")


@pytest.fixture
def review(raster):
    return Reviewing(raster, "--gsd", 0.5)


def read(path):
    return read_labels(path, Silence()).train


def test_decided_boxes_are_examples_and_teach_nothing_about_other_ground(review):
    review.box(A, "ship", "accepted")
    review.box(B, "Ship", "corrected")
    review.box(C, "solar panel", "added")
    review.box((200, 600, 30, 10, 0), "plane", "unreviewed")
    samples, val, classes, _ = read_labels(review.path, Silence())
    assert_boxes(boxes_on_scene(samples), [("ship", A), ("ship", B), ("solar panel", C)])
    assert (val, classes) == ([], ("ship", "solar panel"))
    assert [each.checked for each in samples] == [(), ()]
    assert samples[0].gsd_m == pytest.approx(0.5, rel=0.01)


def test_a_rejection_or_a_change_of_class_is_background_for_the_wrong_class_alone(review):
    review.box(A, "ship", "rejected")
    review.original(B, "plane", review.box(B, "helicopter", "corrected"))
    review.original((705, 600, 20, 10, 0), "ship", review.box(C, "ship", "corrected"))
    samples = read(review.path)
    assert [checked_at(samples, *box[:2]) for box in (A, B, C)] == [{"ship"}, {"plane"}, set()]
    assert checked_at(samples, 150, 150) == set()
    assert sorted(name for each in samples for _, (name,) in each.rejected) == ["plane", "ship"]


def test_a_rejected_duplicate_does_not_make_its_unreviewed_twin_background(review):
    review.box((100, 100, 40, 20, 0), "ship", "rejected")
    review.box((115, 100, 40, 20, 0), "ship", "unreviewed")
    samples = read(review.path)
    assert (checked_at(samples, 85, 100), checked_at(samples, 105, 100)) == ({"ship"}, set())


def test_checked_areas_are_background_for_their_classes_but_not_under_an_unreviewed_box(review):
    review.pretend_searched()
    review.check((0, 0, 300, 300))
    review.check((500, 500, 800, 800), ["Ship"])
    review.box(A, "plane", "unreviewed")
    review.box(C, "harbor", "unreviewed")
    review.box((200, 200, 10, 5, 0), "tent", "added")
    samples = read(review.path)
    assert len(checked_at(samples, 250, 250)) == 16 and "tent" in checked_at(samples, 250, 250)
    assert [checked_at(samples, *point[:2]) for point in (A, C, (350, 350))] == [set(), {"ship"}, set()]


def test_all_classes_means_those_that_the_run_searched_for(review):
    review.pretend_searched()
    review.box(C, "plane", "added")
    with closing(sqlite3.connect(review.path)) as db, db:
        db.execute("UPDATE runs SET settings = ?", [json.dumps({"classes": ["Small vehicle"]})])
    review.check((0, 0, 300, 300))
    assert checked_at(read(review.path), 50, 50) == {"small-vehicle"}


def test_where_no_model_has_searched_all_classes_means_those_labelled(review):
    review.box(C, "plane", "added")
    review.check((0, 0, 300, 300))
    assert checked_at(read(review.path), 50, 50) == {"plane"}


def test_ground_outside_the_runs_area_is_no_background_even_if_it_was_marked_as_checked(review):
    review.pretend_searched(but=(200, 0, 800, 800))
    review.check((0, 0, 300, 300), ["ship"])
    samples = read(review.path)
    assert (checked_at(samples, 150, 50), checked_at(samples, 250, 50)) == ({"ship"}, set())


def test_a_box_across_two_blocks_is_whole_in_one_and_no_background_in_the_other(review):
    review.check((0, 0, 800, 800), ["ship", "plane"])
    review.box((395, 200, 200, 20, 0), "ship", "added")
    left, right, *_ = read(review.path)
    assert (len(left.boxes), len(right.boxes), left.window[2]) == (1, 0, pytest.approx(495, abs=1))
    assert (checked_at([right], 410, 200), checked_at([right], 410, 300)) == ({"plane"}, {"plane", "ship"})
    assert checked_at([left], 410, 300) == set()


def test_boxes_drawn_with_qgis_own_tools_count_if_they_have_a_class(review, caplog):
    review.box(A, "ship", None, run=None)
    review.box(B, None, None, run=None)
    review.box((2000, 100, 10, 5, 0), "ship", "added")
    assert_boxes(boxes_on_scene(read_labels(review.path, Reporter()).train), [("ship", A)])
    assert "without a class are left out: 1" in caplog.text and "off the imagery" in caplog.text


def test_windows_are_read_with_the_runs_own_view(tmp_path):
    values = np.full((1, 400, 400), 300, np.uint16)
    values[:, 100:140, 200:280] = 2000
    review = Reviewing(Ground(values).write(tmp_path / "pan.tif"), "--gsd", 1.0)
    review.box((120, 60, 40, 20, 0), "ship", "added")
    (sample,) = read(review.path)
    rows, columns = np.nonzero(sample.pixels()[..., 0] > 128)
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (100, 50, 139, 69)


def test_a_review_without_decisions_or_without_its_raster_is_explained(review, raster):
    review.box(A, "ship", "unreviewed")
    with pytest.raises(AqeError, match="nothing to learn from"):
        read(review.path)
    review.box(B, "ship", "accepted")
    raster.unlink()
    with pytest.raises(AqeError, match=r"needs its raster.*town\.tif"):
        read(review.path)


def write_layer(path, boxes, crs=UTM, **fields):
    shapes = [shapely.transform(polygon(box), lambda xy: np.column_stack(HALF_METRE @ tuple(xy.T))) for box in boxes]
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=UTM).to_crs(crs).to_file(path)
    return path


@pytest.mark.parametrize(("name", "crs"), [("town.shp", UTM), ("x.geojson", "EPSG:4326"), ("x.gpkg", "EPSG:3857")])
def test_a_polygon_layer_labels_the_blocks_that_it_lies_in(raster, name, crs):
    layer = write_layer(raster.with_name(name), [A, C], crs, Label=["boat", "Boat"], difficult=[0, 1])
    for path in (layer, layer.parent):
        samples = read(path)
        assert_boxes(boxes_on_scene(samples), [("Boat", A), ("Boat", C)])
        assert [each.difficult.tolist() for each in samples] == [[False], [True]]
        assert (checked_at(samples, 300, 300), checked_at(samples, 700, 100)) == ({"Boat"}, set())


def test_a_folder_may_have_any_name(review, raster, tmp_path):
    review.box(A, "ship", "added")
    files = [review.path, write_layer(tmp_path / "town.geojson", [A], label=["ship"]), raster]
    (folder := tmp_path / f"São Tomé! a;b #1 50%{QUESTION_MARK}").mkdir()
    for path in [file.rename(folder / file.name) for file in files][:2]:
        assert_boxes(boxes_on_scene(read(path)), [("ship", A)])


def test_a_layer_without_classes_is_named_for_itself(raster):
    assert read_labels(write_layer(raster.with_name("tents.shp"), [A]), Silence()).classes == ("tents",)


@pytest.mark.parametrize(
    ("fields", "asked", "classes"),
    [
        ({"class_id": [0, 1]}, None, ("0", "1")),
        ({"type_id": [17.0, 18.0]}, None, ("17", "18")),
        ({"Classvalue": [1, 2], "Classname": ["boat", "tent"]}, None, ("boat", "tent")),
        ({"class": ["a", "a"], "Kind": ["boat", "tent"]}, "KIND", ("boat", "tent")),
    ],
)
def test_the_class_field_of_a_layer(raster, fields, asked, classes):
    layer = write_layer(raster.with_name("x.gpkg"), [A, C], **fields)
    assert read_labels(layer, Silence(), class_field=asked).classes == classes
    assert "has no field type. Its fields are: " in fails("evaluate", layer, "--class-field", "type")


@pytest.mark.parametrize(("name", "driver"), [("ortho.gpkg", "GPKG"), ("x.gpkg", "GPKG"), ("ortho.pix", "PCIDSK")])
def test_a_layer_lies_on_any_raster_that_can_be_searched(raster, tmp_path, name, driver):
    options = {"raster_table": "pixels"} if driver == "GPKG" else {}
    rasterio.shutil.copy(raster, tmp_path / name, driver=driver, **options)
    raster.unlink()
    layer = write_layer(tmp_path / "x.gpkg", [A], label=["boat"])
    for path in (layer, tmp_path):
        assert_boxes(boxes_on_scene(read(path)), [("boat", A)])


def test_a_layer_lies_on_overlapping_tiles_as_on_one_scene(raster, tmp_path):
    with rasterio.open(raster) as file:
        values = file.read()
    raster.unlink()
    for left in (0, 350):
        tile = Ground(values[..., left : left + 450])
        tile.write(tmp_path / f"tile{left}.tif", transform=HALF_METRE @ Affine.translation(left, 0))
    samples = read(write_layer(tmp_path / "x.geojson", [A, B, C], label=["boat"] * 3))
    assert_boxes(boxes_on_scene(samples), [("boat", box) for box in (A, B, C)])
    assert all(each.pixels().any() for each in samples)


def test_a_layers_raster_can_be_named(raster, tmp_path):
    (tmp_path / "apart").mkdir()
    layer = write_layer(tmp_path / "apart/x.geojson", [A], label=["boat"])
    assert_boxes(boxes_on_scene(read_labels(layer, Silence(), [str(raster)]).train), [("boat", A)])


def test_an_exported_review_teaches_only_its_decided_boxes(review, tmp_path):
    review.box(A, "ship", "accepted")
    review.box(B, "ship", "unreviewed")
    succeeds("export", review.path, "-o", tmp_path / "boxes.geojson")
    for path in (tmp_path / "boxes.geojson", tmp_path):
        (sample,) = read(path)
        assert (len(sample.boxes), sample.checked) == (1, ())


def test_a_bad_layer_is_explained(raster, tmp_path):
    with pytest.raises(AqeError, match="feature 1 has no label"):
        read(write_layer(tmp_path / "a.geojson", [A, B], label=["boat", None]))
    with pytest.raises(AqeError, match="lie on no raster"):
        read(write_layer(tmp_path / "b.geojson", [(9000, 100, 10, 5, 0)], label=["boat"]))
    in_metres = json.loads(write_layer(tmp_path / "b.geojson", [A], label=["boat"]).read_text()) | {"crs": None}
    (tmp_path / "b.geojson").write_text(json.dumps(in_metres))
    with pytest.raises(AqeError, match="have the right CRS"):
        read(tmp_path / "b.geojson")
    shutil.copy(raster, tmp_path / "later.tif")
    with pytest.raises(AqeError, match=r"lies on both later\.tif and town\.tif"):
        read(write_layer(tmp_path / "c.geojson", [A], label=["boat"]))
    for name in ("d.geojson", "d.gpkg"):
        (tmp_path / name).write_text("{")
        with pytest.raises(AqeError, match="cannot be read as"):
            read(tmp_path / name)


def test_one_reviewed_scene_can_be_split(review):
    for x in (100, 600):
        for y in (100, 600):
            review.box((x, y, 20, 10, 0), "ship", "accepted")
    train, val = hold_out(read(review.path))
    assert (len(train), len(val)) == (3, 1)


def test_ground_held_out_is_not_trained_on_through_another_raster(review, raster, tmp_path):
    other = Reviewing(shutil.copy(raster, tmp_path / "later.tif"), "--gsd", 0.5)
    for each in (review, other):
        each.check((0, 0, 800, 800), ["ship"])
    train, val = hold_out(read(tmp_path))
    held = {each.window for each in val}
    assert held and train and held.isdisjoint(each.window for each in train)
    assert len({each.window for each in train} | held) == 4
