"""A model that an earlier release wrote must go on working. `aqe train` and then `aqe retrain` made this one."""

import json
import shutil

import cv2
import msgspec
import numpy as np
import pytest
import shapely

import aqe_engine
from aqe_engine.models.folder import open_model
from support.places import ROOT
from support.repainted import GREEN
from support.toy import COLOURS, SIDE_PX, toy_picture

FOLDER = ROOT / "tests" / "fixtures" / "model-v1"


def is_within(stored, read):
    if isinstance(stored, dict):
        return all(key in read and is_within(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(is_within, stored, read))
    return stored == read


def test_every_key_of_its_card_is_read():
    stored = json.loads((FOLDER / "card.json").read_text())
    assert stored["format_version"] == 1
    assert is_within(stored, json.loads(msgspec.json.encode(open_model(FOLDER).card)))


@pytest.mark.parametrize("left_out", [(), ("*.onnx",)], ids=["from its ONNX", "from its weights"])
def test_it_finds_each_class(left_out, tmp_path):
    model = shutil.copytree(FOLDER, tmp_path / "model", ignore=shutil.ignore_patterns(*left_out))
    pixels, boxes, names = toy_picture(np.random.default_rng(5))
    top = pixels[: SIDE_PX // 3]
    top[(top == COLOURS["bar"]).all(2)] = GREEN
    names = np.where((names == "bar") & (boxes[:, 1] < len(top)), "rod", names)
    assert set(names) == {"bar", "slab", "rod"}
    cv2.imwrite(str(tmp_path / "toy.png"), pixels[..., ::-1])

    found = aqe_engine.detect(tmp_path / "toy.png", model=model, device="cpu")
    for name, (x, y, *_) in zip(names, boxes, strict=True):
        assert found[found["class"] == name].centroid.distance(shapely.Point(x, -y)).min() < 4
    assert len(found) < 2 * len(boxes)
