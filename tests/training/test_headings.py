"""An analyst's headings reach training, from a review and through each kind of export."""

import json
import shutil

import geopandas
import numpy as np
import pytest
from affine import Affine

import aqe_engine
from aqe_engine.reporting import Silence
from aqe_training.labels import read_labels
from support.car_park import execute
from support.command import succeeds
from support.places import ROOT, SAMPLE
from support.rasters import HALF_METRE, noise
from support.reviews import Reviewing

# On a north-up raster: an aircraft that is wider than long, a ship without a heading, and two that face south-west.
BOXES = [
    ("plane", (50, 60, 40, 30, 0), 0),
    ("ship", (120, 60, 40, 12, 0.3), None),
    ("tractor", (190, 60, 40, 12, -np.pi / 4), 225),
    ("ship", (260, 60, 40, 12, 0), 225),  # whose box has been turned since, with another program
]
FRONTS = [(30, 270), None, (40, 135), None]  # the length, and theta in degrees


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    review = Reviewing(noise(1, 120, 320).write(tmp_path_factory.mktemp("headings") / "port.tif"), "--gsd", 0.5)
    for name, box, heading_deg in BOXES:
        review.box(box, name, "accepted", heading_deg=heading_deg)
    return review


def fronts_in(path, rasters=()):
    train, val, _, _ = read_labels(path, Silence(), rasters)
    (sample,) = train + val
    boxes = zip(sample.boxes.tolist(), sample.fronts(), strict=True)
    return [(round(box[2]), round(np.degrees(box[4])) % 360) if known else None for box, known in sorted(boxes)]


def test_a_review_teaches_the_headings_that_fit_their_boxes(review):
    assert fronts_in(review.path) == FRONTS


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp", ".kml"])
def test_a_vector_export_teaches_the_same(review, tmp_path, suffix):
    succeeds("export", review.path, "-o", tmp_path / f"boxes{suffix}")
    assert fronts_in(tmp_path / f"boxes{suffix}", [review.scene.path]) == FRONTS


def test_a_table_and_python_give_the_headings(review, tmp_path):
    succeeds("export", review.path, "-o", tmp_path / "boxes.csv")
    assert geopandas.read_file(tmp_path / "boxes.csv")["heading_deg"].tolist() == ["0", "", "225", "225"]
    np.testing.assert_equal(aqe_engine.read_boxes(review.path)["heading_deg"].to_numpy(), [0, np.nan, 225, 225])


@pytest.mark.parametrize("kind", ["dota", "yolo-obb", "coco"])
def test_chips_start_at_the_front_left_and_claim_no_front_that_is_unknown(review, tmp_path, kind):
    succeeds("export", review.path, "-o", tmp_path / "chips", "--format", kind)
    assert fronts_in(tmp_path / "chips") == FRONTS
    if kind == "coco":
        aircraft = json.loads((tmp_path / "chips/annotations/instances_train.json").read_text())["annotations"][0]
        assert aircraft["segmentation"][0] == pytest.approx([30, 45, 70, 45, 70, 75, 30, 75], abs=0.01)


@pytest.mark.parametrize("turn", [Affine.scale(1, -1), Affine.rotation(90), Affine.rotation(180)])
def test_north_is_found_however_the_raster_is_stored(tmp_path, turn):
    review = Reviewing(noise(1, 120, 120)._replace(transform=HALF_METRE @ turn).write(tmp_path / "a.tif"), "--gsd", 0.5)
    review.box((50, 60, 40, 30, 0), "plane", "added", heading_deg=0)
    ((_, theta_deg),) = fronts_in(review.path)
    grid = review.scene.transform
    east, north = np.subtract(grid @ Affine.rotation(theta_deg) @ (1, 0), grid @ (0, 0))
    assert (east, north) == pytest.approx((0, 0.5), abs=0.02)


def test_a_field_of_that_name_in_an_older_review_is_not_taken_for_a_heading(tmp_path):
    path = tmp_path / "old.gpkg"
    shutil.copy(ROOT / "tests/fixtures/review-v2.gpkg", path)
    execute(path, "ALTER TABLE detections ADD COLUMN heading_deg REAL")
    execute(path, "UPDATE detections SET heading_deg = azimuth_deg")
    samples = read_labels(path, Silence(), [str(SAMPLE)]).train
    assert np.concatenate([sample.fronts() for sample in samples]).tolist() == [False] * 13
    succeeds("export", path, "-o", tmp_path / "boxes.gpkg")
    headings = geopandas.read_file(tmp_path / "boxes.gpkg")["heading_deg"]
    assert (headings.dtype, headings.count()) == (float, 0)
