"""`--format dota-task1`."""

import shutil

import cv2
import numpy as np
import pytest

from aqe_engine.geometry.boxes import DETECTION, corners
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.outputs.dota_task1 import DotaTask1Sink
from aqe_engine.reporting import Silence
from support.command import aqe, fails, succeeds
from support.obb_exports import BOX, write_export
from support.places import SAMPLE


@pytest.fixture
def command(tmp_path):
    succeeds("models", "add", write_export(tmp_path / "toy.onnx", names={0: "small vehicle", 1: "../ship"}))
    (tmp_path / "images").mkdir()
    for name, x in (("P0001", 44), ("P0002", 204)):
        pixels = np.full((320, 320, 3), 100, np.uint8)
        pixels[96:104, x - 4 : x + 4] = (0, 0, 204)
        cv2.imwrite(str(tmp_path / f"images/{name}.png"), pixels)
    return "detect", tmp_path / "images", "-o", tmp_path / "out", "--format", "dota-task1", "--model", "toy"


def test_each_class_has_a_file_that_names_its_images(command, tmp_path):
    succeeds(*command)
    files = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    rows = [line.split(" ") for line in files.pop("Task1_small-vehicle.txt").splitlines()]
    assert files == {"Task1_..%2Fship.txt": ""}
    assert [row[:2] for row in rows] == [["P0001", "0.8000"], ["P0002", "0.8000"]]
    expected = corners(np.array([(44, 100, *BOX), (204, 100, *BOX)])).reshape(2, 8)
    assert np.array([row[2:] for row in rows], float) == pytest.approx(expected, abs=0.01)


def test_overwriting_replaces_only_an_earlier_result(command, tmp_path):
    path = tmp_path / "out/Task1_small-vehicle.txt"
    succeeds(*command)
    first = path.read_text()
    assert "already exists" in fails(*command)
    succeeds(*command, "--overwrite")
    assert path.read_text() == first
    path.write_text("P0001 0.9 1 2 3 4 5 6 7 8\n")
    assert "did not write" in fails(*command, "--overwrite")


def test_names_that_the_format_would_confuse_fail_alone(command, tmp_path):
    for name in ("P0001.tif", "P 3.png"):
        shutil.copy(tmp_path / "images/P0001.png", tmp_path / "images" / name)
    status, events = aqe(*command)
    said = " ".join(event.get("message", "") for event in events)
    assert (status, "a space in its name" in said, "both be called P0001" in said) == (1, True, True)
    assert len((tmp_path / "out/Task1_small-vehicle.txt").read_text().splitlines()) == 2


def test_a_raster_that_fails_halfway_leaves_no_line(tmp_path):
    sink = DotaTask1Sink(tmp_path / "out", Card(name="toy", classes=(ObjectClass("ship"),)), 0.3)
    found = np.ones(1, DETECTION)
    found["label"] = 0
    for name in ("whole.tif", "failing.tif"):
        with open_scene(shutil.copy(SAMPLE, tmp_path / name), report=Silence()) as scene:
            sink.begin(scene)
            sink.add(found, scene)
    sink.abandon()
    assert [line.split()[0] for line in (tmp_path / "out/Task1_ship.txt").read_text().splitlines()] == ["whole"]
