"""Exported chips, read by other tools' rules and by our own."""

import json

import numpy as np
import pytest

from aqe_engine.reporting import Silence
from aqe_training.export.chip_set import write_chip_set
from aqe_training.labels import read_labels
from support.rasters import noise
from support.reviews import Reviewing, assert_boxes, boxes_on_scene, polygon

BOX = (100, 100, 40, 16, 0.5)


@pytest.fixture
def review(tmp_path):
    review = Reviewing(noise(1, 300, 2000).write(tmp_path / "town.tif"), "--gsd", 0.5)
    review.box(BOX, "solar panel", "added")
    review.box((1500, 100, 40, 16, 0.5), "solar panel", "added")
    return review.path


@pytest.mark.parametrize("kind", ["dota", "yolo-obb", "coco"])
def test_chips_keep_their_resolution_and_are_replaced_whole(review, tmp_path, kind):
    for each in ("coco", kind):
        assert write_chip_set(review, tmp_path / "out", each, Silence(), ())[0] == 2
    train, val, _, _ = read_labels(tmp_path / "out", Silence())
    first, second = sorted(train + val, key=lambda chip: chip.name)
    assert_boxes(boxes_on_scene([first]), [("solar panel", BOX)])
    assert [first.gsd_m, second.gsd_m] == pytest.approx([0.5, 0.5], rel=0.01)
    assert len(val) == (0 if kind == "dota" else 1)


def test_every_line_of_a_dota_file_is_a_label_as_mmrotate_expects(review, tmp_path):
    write_chip_set(review, tmp_path / "out", "dota", Silence(), ())
    (words,) = map(str.split, (tmp_path / "out/labelTxt/town__x0_y0.txt").read_text().splitlines())
    assert words[8:] == ["solar-panel", "0"]


def test_a_coco_box_has_its_envelope_and_its_own_area(review, tmp_path):
    write_chip_set(review, tmp_path / "out", "coco", Silence(), ())
    documents = [json.loads(path.read_text()) for path in tmp_path.glob("out/annotations/*.json")]
    (item,) = next(each["annotations"] for each in documents if each["images"][0]["file_name"] == "town__x0_y0.png")
    left, top, right, bottom = polygon(BOX).bounds
    assert np.allclose([*item["bbox"], item["area"]], [left, top, right - left, bottom - top, 640], atol=0.05)
