"""Ultralytics' OBB exports as models."""

import json
import math
import os
import pickle

import cv2
import numpy as np
import onnx
import pytest
from pytest import approx

from aqe_engine.geometry.boxes import DETECTION, corners
from aqe_engine.geometry.gaussians import fast_nms, prob_iou
from aqe_engine.inference.postprocessing import PostProcessor, merge_seams
from aqe_engine.inference.tiling import Tile
from aqe_engine.models.card import Card, Imported, ObjectClass
from aqe_engine.models.catalogue import find_model, models_folder
from support.command import fails, succeeds
from support.obb_exports import BOX, write_export
from support.places import SAMPLE
from support.repainted import YELLOW, write_repainted_set
from support.toy import write_toy_set

LAYOUTS = {
    "fixed": {},
    "dynamic": {"size": None},
    "oblong, two at a time, in half precision": {"size": (256, 384), "batch": 2, "half": True},
    "best boxes": {"rows": 300},
    "best boxes, dynamic": {"rows": 300, "size": None},
    "fewer rows than objects": {"rows": 40, "size": None},
}


def add(folder, **layout):
    return succeeds("models", "add", write_export(folder / "buoys.onnx", **layout))["name"]


def search(folder, pixels, *options):
    """Return the (n, 4, 2) corners, the classes and the scores of what is found, from the top down."""
    cv2.imwrite(str(folder / "sea.png"), pixels[..., ::-1])
    succeeds("detect", folder / "sea.png", "-o", folder / "out", "--format", "dota", "--model", "buoys", *options)
    rows = [line.split() for line in (folder / "out/sea.txt").read_text().splitlines()]
    rows.sort(key=lambda row: (round(float(row[1]) / 4), float(row[0])))
    return np.array([row[:8] for row in rows], float).reshape(-1, 4, 2), [row[8] for row in rows], [r[9] for r in rows]


def sea(height, width, centres):
    """Grey, with a cell at each centre: red and green by turns."""
    pixels = np.full((height, width, 3), 100, np.uint8)
    for index, (x, y) in enumerate(centres):
        pixels[y - 4 : y + 4, x - 4 : x + 4] = [(204, 0, 0), (0, 204, 0)][index % 2]
    return pixels


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_object_is_found_once_in_every_layout_across_seams(layout, tmp_path):
    add(tmp_path, **layout)
    centres = [(x, y) for y in range(4, 600, 40) for x in range(4, 700, 56)]
    points, names, scores = search(tmp_path, sea(600, 700, centres))
    assert points == approx(corners(np.array([(*centre, *BOX) for centre in centres])), abs=0.01)
    assert names == [("red-buoy", "green-buoy")[index % 2] for index in range(len(centres))]
    assert list(map(float, scores)) == approx([0.8] * len(centres), abs=0.001)


def test_dark_ground_reaches_the_model_as_it_is(tmp_path):
    add(tmp_path)
    pixels = sea(256, 256, [(100, 100)])
    pixels[pixels == 100] = 15
    pixels[:64] = np.random.default_rng(0).integers(0, 90, (64, 256, 1))  # so that the bytes need no stretch
    assert list(map(float, search(tmp_path, pixels)[2])) == approx([0.8], abs=0.001)


def test_a_fixed_graph_can_search_an_enlarged_tile(tmp_path):
    add(tmp_path)
    pixels = sea(320, 320, [])
    pixels[152:168, 152:168] = pixels[288:304, 16:32] = (255, 0, 0)
    centres = search(tmp_path, pixels, "--thorough")[0].mean(1)
    distances = np.linalg.norm(centres[:, None] - [(160, 160), (24, 296)], axis=2)
    assert distances.min(0).max() < 8 and distances.min(1).max() < 16


@pytest.mark.parametrize(("rows", "kept"), [(None, [100, 116]), (300, [100, 108, 116])])
def test_boxes_are_suppressed_only_as_ultralytics_would_and_never_moved(rows, kept, tmp_path, monkeypatch):
    """Boxes 8 px apart have a ProbIoU of 0.59, and all three overlap more than the engine's own models may."""
    monkeypatch.setattr("support.obb_exports.BOX", (24.0, 10.0, 0.0))
    add(tmp_path, rows=rows)
    pixels = sea(320, 320, [])
    pixels[96:104, 96:120] = np.repeat([(250, 0, 0), (200, 0, 0), (225, 0, 0)], 8, axis=0)
    assert search(tmp_path, pixels)[0].mean(1)[:, 0].tolist() == approx(kept, abs=0.01)


def test_prob_iou_is_one_minus_the_hellinger_distance_of_the_densities():
    boxes = np.array([[0, 0, 30, 8, 0.3], [4, -2, 20, 12, 1.0]])
    places = np.arange(-60, 60, 0.25)
    densities = []
    for x, y, w, h, theta in boxes:
        offsets = (places - x + 1j * (places[:, None] - y)) * np.exp(-1j * theta)
        density = np.exp(-6 * ((offsets.real / w) ** 2 + (offsets.imag / h) ** 2))
        densities.append(density / density.sum())
    expected = 1 - math.sqrt(1 - np.sqrt(densities[0] * densities[1]).sum())
    assert prob_iou(boxes[:1], boxes[1:]) == approx([expected])


def test_a_suppressed_box_still_suppresses_but_only_within_its_class():
    boxes = np.array([[x, 0, 24, 10, 0] for x in (0, 8, 16, 0)], float)
    assert fast_nms(boxes, np.array([0.9, 0.8, 0.7, 0.6]), np.array([0, 0, 0, 1]), 0.5).tolist() == [1, 0, 0, 1]


def test_an_object_that_two_tiles_report_is_kept_once():
    card = Card(name="theirs", classes=(ObjectClass("boat"),), imported=Imported("ultralytics-obb"))
    found = np.zeros(3, DETECTION)
    found["box"] = [[x, 50, 24, 10, 0] for x in (223, 235, 225)]
    found["score"] = 0.9, 0.8, 0.7
    tile = Tile(0, 0, 320, 320, (0, 0, 224, 320), 1)
    (kept,) = merge_seams([(tile, found[:2]), (tile, found[2:])], PostProcessor(card, 0.3, None))
    assert kept["box"][:, 0].tolist() == [223, 235]


def test_the_card_says_what_the_file_says_but_no_path(tmp_path):
    card = find_model(add(tmp_path, size=(256, 384))).card
    assert (card.names, card.imported.input_px) == (["red buoy", "green buoy"], (256, 384))
    assert "AGPL-3.0" in card.terms
    assert "secret" not in json.dumps(succeeds("models")["models"])


def test_it_makes_a_review_and_is_evaluated_and_corrected_but_learns_no_new_class(tmp_path):
    name = add(tmp_path, names={0: "bar", 1: "slab"})
    data = write_toy_set(tmp_path / "data", 1, 1)
    result = succeeds("detect", data / "val/images", "-o", tmp_path / "review.gpkg", "--model", name)
    assert result["counts"]["bar"] > 0
    succeeds("count", tmp_path / "review.gpkg", "-o", tmp_path / "counts.csv")
    assert [each["name"] for each in succeeds("evaluate", data, "--model", name)["classes"]] == ["bar", "slab"]
    child = find_model(succeeds("retrain", data, "-o", tmp_path / "child", "--model", name)["output"])
    assert child.card.imported and "bar" in child.card.remembered
    planks = write_repainted_set(tmp_path / "planks", "plank", YELLOW, train=3, val=1)
    assert "cannot learn the new class" in fails("retrain", planks, "-o", tmp_path / "other", "--model", name)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ({"task": "detect"}, "task 'detect'"),
        ({"task": None}, "not one that Ultralytics exported"),
        ({"names": "__import__('os').getcwd()"}, "metadata that cannot be read"),
        ({"names": {1: "a", 2: "b"}}, "not numbered from 0"),
        ({"names": {0: "a", 1: " "}}, "metadata that cannot be read"),
        ({"names": {0: "a b", 1: "A_b"}}, "two of its classes one name"),
        ({"names": {0: "a"}}, "not that of oriented boxes"),
        ({"channels": 1}, "red, green and blue"),
        ({"size": (128, 128)}, "imgsz from 256"),
    ],
    ids=str,
)
def test_an_export_that_cannot_be_used_is_refused(layout, cause, tmp_path):
    message = fails("models", "add", write_export(tmp_path / "buoys.onnx", **layout))
    assert "buoys.onnx" in message and cause in message
    assert not list(models_folder().iterdir())


def test_other_files_are_refused_with_a_remedy(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for name in ("best.pt", "pickle.onnx"):
        (tmp_path / name).write_bytes(pickle.dumps(Marker()))
    graph = onnx.load(write_export(tmp_path / "whole.onnx"))
    onnx.save(graph, tmp_path / "split.onnx", save_as_external_data=True, size_threshold=0)
    (tmp_path / "empty.onnx").touch()
    for source, cause in {
        tmp_path / "best.pt": "yolo export model=best.pt format=onnx",
        tmp_path / "pickle.onnx": "is not ONNX",
        tmp_path / "empty.onnx": "is not ONNX",
        tmp_path / "split.onnx": "weights in another file",
        find_model("fast").onnx("float32"): "not one that Ultralytics exported",
    }.items():
        assert cause in fails("models", "add", source)
    assert not (tmp_path / "ran").exists()
    assert "aqe models add" in fails("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", tmp_path / "whole.onnx")
