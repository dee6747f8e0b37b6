"""`aqe export`."""

import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import cv2
import geopandas
import numpy as np
import pytest
import shapely
import yaml

from aqe_engine.reporting import Silence
from aqe_training.labels import read_labels
from support.command import aqe, fails, succeeds
from support.rasters import Ground, noise
from support.reviews import Reviewing, assert_boxes, boxes_on_scene

# One lies over the scene's edge, one inside a chip, and one across two chips.
DECIDED = [
    ("ship", (4.321, 100, 40, 16, 0.5)),
    ("solar panel", (500.126, 300, 30, 10, 1)),
    ("ship", (990, 200, 90, 30, 0.1)),
]
UNREVIEWED, REJECTED = (700, 100, 40, 20, 0), (1500, 300, 40, 20, 0)


@pytest.fixture
def review(tmp_path):
    review = Reviewing(noise(1, 400, 2000, "uint16", 300, 2000).write(tmp_path / "town.tif"), "--gsd", 0.5)
    for name, box in DECIDED:
        review.box(box, name, "accepted")
    review.box(UNREVIEWED, "ship", "unreviewed")
    review.box(REJECTED, "ship", "rejected")
    return review


def placed_chips(folder, review):
    """Read chips back, and find each one's place in the scene by its pixels alone."""
    train, val, classes, _ = read_labels(folder, Silence())
    ground = review.scene.read(-100, -100, 2200, 600)[..., 0]
    chips = []
    for chip in train + val:
        x, y = chip.boxes[-1, :2].astype(int) - 4
        patch = chip.pixels()[y : y + 8, x : x + 8, 0]
        left, top = np.subtract(cv2.minMaxLoc(cv2.matchTemplate(ground, patch, cv2.TM_SQDIFF))[2], (100 + x, 100 + y))
        chips.append(replace(chip, window=(left, top, *chip.window[2:])))
    return chips, classes


@pytest.mark.parametrize("kind", ["dota", "yolo-obb"])
def test_chips_read_back_with_each_box_once_and_whole(review, tmp_path, kind):
    (tmp_path / "out").mkdir()
    result = succeeds("export", review.path, "-o", tmp_path / "out", "--format", kind)
    assert (result["written"], result["left_out"]) == (3, {"unreviewed": 1, "rejected": 1})
    chips, classes = placed_chips(tmp_path / "out", review)
    assert_boxes(boxes_on_scene(chips), DECIDED)
    assert (len(classes), classes[-1]) == (16, "solar panel")
    assert all(((each.outlines >= 0) & (each.outlines <= each.window[2:])).all() for each in chips)


def visible_at(folder, review, *points):
    """Tell whether any chip shows each point of the scene. The first chip starts 18 pixels left of it."""
    shown = np.zeros((400, 2100), bool)
    for path in folder.glob("images/*.png"):
        pixels = cv2.imread(str(path))[..., 0]
        left = {0: -18, 1000: 996}[int(re.search(r"__x(\d+)", path.name)[1])]
        assert np.where(pixels, pixels == review.scene.read(left, 0, *pixels.shape[::-1])[..., 0], True).all()
        shown[:, left + 50 : left + 50 + pixels.shape[1]] |= pixels > 0
    return [bool(shown[y, x + 50]) for x, y in points]


def test_only_checked_ground_is_background(review, tmp_path):
    review.check((600, 0, 1200, 400))
    review.check((1400, 0, 1600, 400), ["ship"])
    succeeds("export", review.path, "-o", tmp_path / "out", "--format", "dota")
    assert visible_at(tmp_path / "out", review, (650, 50), (1100, 50), (500, 300), (1020, 203)) == [True] * 4
    assert visible_at(tmp_path / "out", review, (300, 50), UNREVIEWED[:2], (1500, 100)) == [False] * 3
    assert cv2.imread(str(tmp_path / "out/images/town__x1000_y0.png"))[203, 1020 - 996].max() == 0


def test_classes_that_nobody_checked_are_not_declared(review, tmp_path):
    review.check((0, 0, 2000, 400), ["ship", "solar panel"])
    succeeds("export", review.path, "-o", tmp_path / "out", "--format", "yolo-obb")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["names"] == {0: "ship", 1: "solar panel"}


def test_chips_without_background_come_with_a_warning(review, tmp_path):
    _, events = aqe("export", review.path, "-o", tmp_path / "out", "--format", "dota")
    assert any(event["event"] == "warning" and "No ground is checked" in event["message"] for event in events)


def test_overwriting_removes_the_earlier_chips_and_nothing_else(review, tmp_path):
    out = tmp_path / "out"
    succeeds("export", review.path, "-o", out, "--format", "yolo-obb")
    (out / "images" / "mine.png").write_text("mine")
    assert "already exists" in fails("export", review.path, "-o", out, "--format", "dota")
    succeeds("export", review.path, "-o", out, "--format", "dota", "--overwrite")
    files = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert files == {
        "classes.txt",
        "images/mine.png",
        "images/town__x0_y0.png",
        "labelTxt/town__x0_y0.txt",
        "meta/town__x0_y0.txt",
    }


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "fgb", "kml", "csv"])
def test_vectors_read_back_without_the_rejected_boxes(review, tmp_path, suffix):
    result = succeeds("export", review.path, "-o", path := tmp_path / f"boxes.{suffix}")
    assert (result["written"], result["left_out"]) == (4, {"rejected": 1})
    frame = geopandas.read_file(path)
    shapes = frame.geometry if suffix == "csv" else frame.geometry.to_crs(review.scene.crs)
    shapes = shapely.transform(shapes.values, lambda xy: np.column_stack(~review.scene.transform @ tuple(xy.T)))
    found = sorted(zip(frame["class"], shapes, strict=True), key=lambda item: item[1].centroid.x)
    assert_boxes(found, [*DECIDED[:2], ("ship", UNREVIEWED), DECIDED[2]])


@pytest.mark.parametrize("arguments", [["boxes.geojson"], ["chips", "--format", "dota"]])
def test_a_review_that_is_open_elsewhere_is_exported_as_last_saved(review, tmp_path, arguments):
    with closing(sqlite3.connect(review.path, isolation_level=None)) as qgis:
        qgis.execute("PRAGMA journal_mode = WAL")
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):  # the spatial index's triggers
            qgis.create_function(name, 1, lambda blob: 0)
        qgis.execute("UPDATE detections SET status = 'rejected' WHERE fid = 1")
        qgis.execute("BEGIN IMMEDIATE")
        qgis.execute("UPDATE detections SET status = 'rejected'")
        result = succeeds("export", review.path, "-o", tmp_path / arguments[0], *arguments[1:])
        qgis.execute("COMMIT")
    assert result["left_out"]["rejected"] == 2


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_a_picture_without_georeferencing_gives_chips_but_no_geojson(tmp_path):
    review = Reviewing(Ground(noise(3, 200, 300).values, None, None).write(tmp_path / "a b.png"))
    review.box((50, 60, 30, 10, 1), "ship", "added")
    succeeds("export", review.path, "-o", tmp_path / "out", "--format", "dota")
    assert_boxes(boxes_on_scene(read_labels(tmp_path / "out", Silence()).train), [("ship", (50, 60, 30, 10, 1))])
    assert "not georeferenced" in fails("export", review.path, "-o", tmp_path / "a.geojson")


def test_bad_requests_are_explained_and_leave_nothing(review, tmp_path):
    empty = Reviewing(noise().write(tmp_path / "empty.tif"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, message in [
        ([review.path, "-o", review.path, "--overwrite"], "one of the inputs"),
        ([review.path, "-o", tmp_path / "town.tif", "--overwrite"], "one of the inputs"),
        ([review.path, "-o", tmp_path / "out"], "give --format"),
        ([review.path, "-o", tmp_path / "out.dxf"], "known vector format"),
        ([review.path, "-o", tmp_path / "out.shp", "--format", "geojson"], "ends in .geojson"),
        ([review.path, "-o", empty.path, "--format", "dota", "--overwrite"], "chips need a folder"),
        ([empty.path, "-o", tmp_path / "out", "--format", "dota"], "nothing to export"),
        ([tmp_path / "town.tif", "-o", tmp_path / "out.geojson"], "not a review"),
        ([tmp_path / "lost.gpkg", "-o", tmp_path / "out.geojson"], "no file"),
    ]:
        assert message in fails("export", *arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
