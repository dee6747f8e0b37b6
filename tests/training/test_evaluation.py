"""Scores against values worked out by hand, and `aqe evaluate` against an independent scorer."""

import json
import math
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import geopandas
import numpy as np
import pytest
import shapely

from aqe_engine.geometry.boxes import DETECTION, corners, scaled
from aqe_engine.models.card import Card, ObjectClass
from aqe_training.evaluation import score
from aqe_training.evaluation.search import SCORE_FLOOR
from aqe_training.evaluation.tables import class_rows
from aqe_training.sample import Checked, Sample
from support.command import fails, succeeds
from support.places import SAMPLE, reference
from support.rasters import noise

CARD = Card(name="test", classes=(ObjectClass("small-vehicle"), ObjectClass("tank", round=True)))
SAME_FLOOR = ("--candidate-score", SCORE_FLOOR)
EVERYWHERE = (Checked(shapely.box(0, 0, 1000, 1000), frozenset(CARD.names)),)


def car(x, turn_deg=0, length=40):
    return (x, 100, length, 20, math.radians(turn_deg))


def labelled(boxes, name="Small vehicle", checked=EVERYWHERE, difficult=(), outlines=None):
    names, flags = np.full(len(boxes), name), np.isin(range(len(boxes)), difficult)
    boxes = np.reshape(boxes, (-1, 5)).astype(float)
    return Sample("", "", "", None, (0, 0, 1000, 1000), boxes, names, flags, checked, outlines=outlines)


def found(*boxes, label=0, sigma_deg=2):
    """Detections that score 0.9, 0.89 and so on."""
    return np.array([(box, label, 0.9 - i / 100, math.radians(sigma_deg), 0) for i, box in enumerate(boxes)], DETECTION)


def figures(sample, detections):
    return score([sample], [detections], CARD).per_class["small-vehicle"]


def test_average_precision_in_both_forms():
    # Hit, false, duplicate, loose hit (IoU 0.6); one of three cars is missed.
    result = figures(labelled([car(100), car(200), car(300)]), found(car(100), car(900), car(101), car(210)))
    assert result.labels == 3
    assert (result.ap50, result.ap75) == pytest.approx((100 * (4 + 3 / 2) / 11, 100 * 4 / 11))
    assert (result.ap50_all_point, result.ap75_all_point) == pytest.approx((50, 100 / 3))
    assert (result.precision, result.recall, result.f1) == pytest.approx((50, 200 / 3, 400 / 7))


def test_fronts_are_scored_where_both_label_and_box_have_one():
    sample = replace(labelled([car(x) for x in range(100, 700, 100)]), has_front=np.arange(6) < 5)
    sideways = (300, 100, 20, 40, math.pi / 2)
    detections = found(car(100, 365), car(200), sideways, car(400, 180), car(500, 180), car(600, 180), car(900))
    detections["front"] = [0.99, 0.6, 0.6, 0.9, 0, 0.99, 0.99]
    evaluation = score([sample], [detections], CARD)
    assert evaluation.per_class["small-vehicle"][-3:] == (50, 50, 50)
    detections["front"][3] = 0.89
    evaluation = score([sample], [detections], CARD)
    assert class_rows(evaluation)[1][-3:] == class_rows(evaluation)[2][-3:] == ["50.0", "25.0", "100.0"]
    assert "Front right" not in class_rows(score([replace(sample, has_front=None)], [detections], CARD))[0]


def test_a_front_survives_a_grid_with_oblong_pixels():
    aircraft = np.array([(50, 50, 30, 33, math.radians(turn)) for turn in (0, 90, 180, 270)])
    result = scaled(aircraft, np.array([2, 1]))
    assert result[:, 2:4] == pytest.approx(np.array([(60, 33), (30, 66)] * 2))
    assert np.cos(result[:, 4] - aircraft[:, 4]) == pytest.approx(1)


def test_weak_boxes_count_for_ap_but_not_for_recall():
    detections = found(car(100))
    detections["score"] = 0.1
    result = figures(labelled([car(100)]), detections)
    assert (result.ap50, result.recall) == (100, 0)


def test_difficult_labels_count_neither_way():
    result = figures(labelled([car(100), car(200), car(300)], difficult=[0, 2]), found(car(100), car(200)))
    assert (result.labels, result.ap50, result.precision) == (1, 100, 100)


def test_a_box_is_false_only_on_ground_checked_for_its_class_or_on_a_decided_box():
    ground = (Checked(shapely.box(400, 0, 600, 200), frozenset({"Small_Vehicle"})),)
    ground += (Checked(shapely.box(600, 0, 800, 200), frozenset({"tank"})),)
    sample = labelled([car(100)], checked=ground)
    precisions = [
        figures(sample, found(box, car(100))).precision for box in (car(500), car(100, 90), car(700), car(900))
    ]
    assert precisions == [50, 50, 100, 100]


def test_overlap_is_with_the_quadrilateral_as_drawn():
    wedge = np.array([[(80, 90), (120, 90), (120, 110), (80, 98)]], float)  # 70 % of its box
    assert figures(labelled([car(100)]), found(car(100))).ap75 == 100
    result = figures(labelled([car(100)], outlines=wedge), found(car(100)))
    assert (result.ap50, result.ap75) == (100, 0)


def test_a_class_that_the_model_lacks_scores_zero_and_one_without_labels_is_left_out():
    samples = [labelled([car(100)]), labelled([car(100)], "tent"), labelled([])]
    evaluation = score(samples, [found(car(100)), found(), found(car(100), label=1)], CARD)
    assert {name: each.ap50 for name, each in evaluation.per_class.items()} == {"small-vehicle": 100, "tent": 0}
    assert evaluation.scores()["mAP50"] == 50
    assert score([], [], CARD).scores() == {}


def test_angle_figures_are_of_the_rectangle_and_leave_out_round_classes():
    turns = [1] * 5 + [-3] * 4 + [12]
    boxes = [(50 * i, 100, 20, 40, math.radians(90 + turn)) for i, turn in enumerate(turns)]
    truth = [car(50 * i) for i in range(10)]
    detections = found(*boxes)
    detections["sigma_rad"][-1] = math.radians(5)
    scores = score([labelled(truth)], [detections], CARD).scores()
    names = ["median_angle_error_deg", "within_1_sigma_pct", "within_2_sigma_pct", "gross_angle_errors_pct"]
    assert [scores[name] for name in names] == [2, 50, 90, 10]
    assert scores["gross_caught_in_worst_fifth_by_sigma_pct"] == 100
    assert "median_angle_error_deg" not in score([labelled(truth, "tank")], [found(*boxes, label=1)], CARD).scores()
    without_sigma = score([labelled(truth)], [found(*boxes, sigma_deg=math.nan)], CARD).scores()
    assert without_sigma["median_angle_error_deg"] == 2 and not any("sigma" in name for name in without_sigma)


@pytest.fixture(scope="module")
def own_boxes(tmp_path_factory):
    """The sample scene, labelled with what the model finds in it."""
    folder = tmp_path_factory.mktemp("own")
    succeeds("detect", shutil.copy(SAMPLE, folder), "-o", folder / "labels", "--format", "dota", *SAME_FLOOR)
    file = folder / "labels" / "rotterdam.txt"
    file.write_text("".join(" ".join(line.split()[:9]) + "\n" for line in file.read_text().splitlines()))
    return folder


def test_a_georeferenced_image_is_searched_as_detect_searches_it(own_boxes):
    result = succeeds("evaluate", own_boxes)
    assert [result["scores"][name] for name in ("mAP75", "precision", "recall")] == [100, 100, 100]
    assert sum(each["labels"] for each in result["classes"]) > 50


def test_a_review_is_scored_once_across_its_windows(tmp_path):
    review = tmp_path / "review.gpkg"
    count = sum(succeeds("detect", SAMPLE, "-o", review, *SAME_FLOOR)["counts"].values())
    boxes = geopandas.read_file(review, layer="detections").sort_values("score")
    boxes["status"] = ["rejected"] * 10 + ["unreviewed"] * 10 + ["accepted"] * (count - 20)
    boxes.to_file(review, layer="detections")
    result = succeeds("evaluate", review)
    assert sum(each["labels"] for each in result["classes"]) == count - 20
    assert result["scores"]["recall"] == 100
    assert result["scores"]["precision"] == pytest.approx(100 * (count - 20) / (count - 10), abs=0.01)


def test_the_report_stands_alone_and_keeps_names_text(own_boxes, tmp_path):
    data = shutil.copytree(own_boxes, tmp_path / "data")
    file = data / "labels" / "rotterdam.txt"
    odd_one = " ".join(map(str, corners(np.array(car(300), float)).ravel())) + " <b>tent</b>"
    file.write_text("\n".join([*file.read_text().splitlines()[5:], odd_one]))
    succeeds("evaluate", data, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;tent" in page and "<b>tent" not in page
    assert all(heading in page for heading in ("Surest false boxes", "Largest missed objects", "Multiple of σ"))
    assert set(re.findall(r'(?:href|src)="([^,"]*)', page)) == {"data:image/jpeg;base64"}
    assert "already exists" in fails("evaluate", data, "--report", tmp_path / "report.html")


def test_bad_requests_are_explained(tmp_path):
    noise().write(tmp_path / "a.tif")
    (tmp_path / "a.txt").write_text("")
    assert "no labelled object" in fails("evaluate", tmp_path)
    assert "ends in .html" in fails("evaluate", tmp_path, "--report", tmp_path / "a.txt", "--overwrite")
    assert "no file or folder" in fails("evaluate", tmp_path / "lost")


def test_it_agrees_with_an_independent_scorer(tmp_path):
    val, data = reference("data/aerial15/val"), tmp_path / "data"
    for image in sorted(val.glob("images/*"), key=lambda path: path.stat().st_size)[20:140:3]:
        for file in (image, val / "labelTxt" / f"{image.stem}.txt"):
            (data / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, data / file.parent.name)
    for labels in data.glob("labelTxt/*"):  # so that both read the pictures at their own pixels
        labels.write_text(re.sub(r"gsd:.*\n", "", labels.read_text()))
    succeeds("detect", data / "images", "-o", tmp_path / "found", "--format", "dota", "--min-score", 0.05)
    command = [sys.executable, reference("tools/score.py"), data / "labelTxt", tmp_path / "found", "--json"]
    expected, result = json.loads(subprocess.check_output(command)), succeeds("evaluate", data)
    assert 20 < expected["mAP50"] < 100
    for name in ("mAP50", "mAP75", "median_angle_error_deg"):
        assert result["scores"][name] == pytest.approx(expected[name], abs=0.2)
    for each in result["classes"]:
        assert [each["ap50"], each["ap75"]] == pytest.approx(expected["per_class"][each["name"]], abs=0.2)
