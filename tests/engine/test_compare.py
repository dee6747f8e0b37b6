"""Comparing two dates."""

import json
import shutil
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pytest
import rasterio.shutil
import shapely
from rasterio.vrt import WarpedVRT

from aqe_contract.changes import COLUMNS, identity
from aqe_engine import AqeError
from aqe_engine.analysis.compare import compare
from aqe_engine.analysis.matching import Pairs, one_to_one
from support.car_park import CARS, GRID, add_boxes, append, execute, on_map, review, scene
from support.command import aqe, fails, succeeds
from support.places import ROOT, SAMPLE

SHIFT_PX = (25, -6)  # a whole bay, which the boxes alone could not tell from none
ARRIVAL = (200, 360, 18, 8, 0.2)


@pytest.fixture
def before(tmp_path):
    return review(tmp_path / "may.gpkg", CARS, options=("--date", "2026-05-02"))


@pytest.fixture
def later(tmp_path):
    return tmp_path / "june.gpkg"


def unusual(changes):
    """Return the change of each box that did not stay, by its earlier fid or, for a new one, by None."""
    rows = changes[changes["change"] != "stayed"]
    return dict(zip(rows["before_fid"].to_numpy(object, na_value=None), rows["change"], strict=True))


def test_changes_are_found_through_a_shift(before, later):
    turned = (*CARS[1][:4], 0.5)
    review(later, [turned, *CARS[2:], ARRIVAL], shift_px=SHIFT_PX, options=("--date", "2026-06-14"))
    changes = compare(before, later)
    assert unusual(changes) == {1: "gone", 2: "moved", None: "new"}
    assert (len(changes), tuple(changes.columns)) == (len(CARS) + 1, (*COLUMNS, "geometry"))
    assert np.allclose(changes[["shift_x", "shift_y"]], (6.25, 1.5), atol=0.1)
    assert changes["moved_m"].max() < 0.1
    gone = changes[changes["change"] == "gone"].iloc[0]
    assert gone.geometry.hausdorff_distance(on_map(CARS[:1], SHIFT_PX)[0]) < 0.1
    assert (gone["date_from"], gone["date_to"]) == ("2026-05-02", "2026-06-14")


def test_a_car_that_is_there_without_a_box_has_stayed(before, later):
    changes = compare(before, review(later, CARS, CARS[5:], shift_px=SHIFT_PX))
    assert unusual(changes) == {}
    assert changes["after_fid"].isna().sum() == 5


def test_a_box_just_under_the_cut_is_no_change_even_where_no_pixels_agree(before, later):
    review(later, [], CARS[1:], ground=scene(CARS[1:], seed=1))
    add_boxes(later, on_map(CARS[:1]), "candidates", score=0.28)
    assert unusual(compare(before, later)) == {}


def test_boxes_align_dates_whose_imagery_has_nothing_in_common(tmp_path, later):
    random = np.random.default_rng(0)
    cars = [(*random.uniform(60, 340, 2), 18, 8, random.uniform(0, 3)) for _ in range(15)]
    earlier = review(tmp_path / "may.gpkg", [], cars, ground=scene([], seed=1))
    changes = compare(earlier, review(later, [], cars, shift_px=(14, 9)))
    assert changes["reason"].tolist() == ["found on both dates"] * 15


def test_ground_that_the_other_date_did_not_see_is_unsure(before, later):
    ground = scene(CARS[3:])
    ground.values[:, 50:110, 88:112] = 0
    review(later, [], CARS[3:], ground=ground)
    corner = shapely.MultiPolygon([shapely.box(*(GRID @ (0, 110)), *(GRID @ (62, 0)))])
    append(later, "unsearched", [corner], {"reason": "outside the area", "run": 1})
    assert unusual(compare(before, later)) == {1: "unsure", 2: "gone", 3: "unsure"}


def test_a_class_that_the_other_date_did_not_search_for_is_unsure(before, later):
    review(later, [])
    execute(later, "UPDATE runs SET settings = ?", json.dumps({"classes": ["ship"]}))
    assert set(compare(before, later)["change"]) == {"unsure"}


def test_cloud_is_unsure(before, later):
    ground = scene(CARS)
    ground.values[:, :120, :88] = 250
    assert unusual(compare(before, review(later, [], CARS[2:], ground=ground)))[1] == "unsure"


def test_rejected_boxes_are_no_objects(tmp_path, later):
    earlier = review(tmp_path / "may.gpkg", CARS[:3], status=["rejected", "unreviewed", "rejected"])
    review(later, CARS[1:3], status=["accepted", "unreviewed"])
    changes = compare(earlier, later)
    assert changes["reason"].tolist() == ["found on both dates", "rejected on the other date"]


def test_the_dates_may_have_other_projections(before, later, tmp_path):
    with rasterio.open(scene(CARS[1:]).write(tmp_path / "utm.tif")) as file, WarpedVRT(file, crs=4326) as warped:
        rasterio.shutil.copy(warped, tmp_path / "june.tif")
    succeeds("new", tmp_path / "june.tif", "-o", later)
    execute(later, "DELETE FROM unsearched")
    add_boxes(later, on_map(CARS[1:]))
    changes = compare(before, later)
    assert (unusual(changes), changes.crs) == ({1: "gone"}, "EPSG:4326")


def test_pictures_without_a_crs_compare_with_each_other_only(before, tmp_path):
    for name in ("first", "second"):
        picture = scene(CARS)._replace(transform=None, crs=None).write(tmp_path / f"{name}.tif")
        succeeds("new", picture, "-o", tmp_path / f"{name}.gpkg")
        boxes = {"class": ["car"], "geometry": [shapely.box(40, -90, 60, -70)]}
        geopandas.GeoDataFrame(boxes).to_file(tmp_path / f"{name}.gpkg", layer="detections", mode="a")
    assert compare(tmp_path / "first.gpkg", tmp_path / "second.gpkg")["change"].tolist() == ["stayed"]
    with pytest.raises(AqeError, match="cannot be laid over"):
        compare(before, tmp_path / "second.gpkg")


def test_a_model_that_is_gone_does_not_stop_a_comparison(before, later, tmp_path):
    review(later, [], CARS[1:], ground=scene(CARS[1:], seed=1))
    execute(later, "UPDATE runs SET settings = ?, card = json_set(card, '$.name', 'lost')", '{"model": "/no/where"}')
    assert len(compare(before, later)) == len(CARS)


def test_a_review_of_the_first_release_compares_with_a_fresh_one(tmp_path):
    old = shutil.copy(ROOT / "tests/fixtures/review-v1.gpkg", tmp_path)
    succeeds("detect", SAMPLE, "-o", tmp_path / "fresh.gpkg")
    changes = compare(old, tmp_path / "fresh.gpkg", rasters=[SAMPLE])
    assert "stayed" in set(changes["change"]) <= {"stayed", "unsure"}


def test_decisions_hold_for_their_own_pair_of_reviews(before, later, tmp_path):
    review(later, [*CARS[2:], ARRIVAL])
    with closing(sqlite3.connect(before)) as database:
        earlier = identity(database)
    execute(later, "CREATE TABLE change_decisions (earlier, before_fid, after_fid, change)")
    for row in [(earlier, 1, None, "stayed"), (earlier, None, 47, "rejected"), ("another", 2, None, "stayed")]:
        execute(later, "INSERT INTO change_decisions VALUES (?, ?, ?, ?)", *row)
    changes = compare(before.rename(tmp_path / "renamed.gpkg"), later)
    assert unusual(changes) == {2: "gone"}
    assert changes["status"].value_counts().to_dict() == {"unreviewed": len(CARS) - 1, "corrected": 1}


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".csv"])
def test_the_command_writes_any_format(before, later, tmp_path, suffix):
    output = tmp_path / f"changes{suffix}"
    result = succeeds("compare", before, review(later, CARS[1:]), "-o", output)
    assert result["counts"] == {"gone": 1, "new": 0, "moved": 0, "unsure": 0, "stayed": len(CARS) - 1}
    assert set(COLUMNS) <= set(geopandas.read_file(output).columns)


def test_empty_reviews_compare(tmp_path, later):
    earlier = review(tmp_path / "may.gpkg", [])
    assert sum(succeeds("compare", earlier, review(later, []), "-o", tmp_path / "c.gpkg")["counts"].values()) == 0


def test_what_cannot_be_compared_is_refused(before, later, tmp_path):
    output = tmp_path / "changes.gpkg"
    review(later, CARS, options=("--date", "2026-06-14"))
    assert "both dates" in fails("compare", before, before, "-o", output)
    assert "earlier review first" in fails("compare", later, before, "-o", output)
    assert "one of the inputs" in fails("compare", before, later, "-o", later, "--overwrite")
    elsewhere = scene([])._replace(transform=GRID @ GRID.translation(9000, 0))
    assert "share no ground" in fails(
        "compare", before, review(tmp_path / "far.gpkg", [], ground=elsewhere), "-o", output
    )
    moved = before.with_suffix(".tif").rename(tmp_path / "moved.tif")
    assert aqe("compare", before, later, "-o", output)[1][-1]["code"] == "needs-raster"
    assert not output.exists()
    succeeds("compare", before, later, "-o", output, "--raster", moved)


def test_pairs_are_taken_as_a_greedy_loop_takes_them():
    random = np.random.default_rng(0)
    pairs = Pairs(*random.integers(0, 30, (2, 200)), random.random(200))
    expected = []
    for first, second, _ in sorted(zip(*pairs, strict=True), key=lambda pair: -pair[2]):
        if all(first != one and second != other for one, other in expected):
            expected.append((first, second))
    taken = one_to_one(pairs, pairs.iou)
    assert sorted(zip(taken.first, taken.second, strict=True)) == sorted(expected)
