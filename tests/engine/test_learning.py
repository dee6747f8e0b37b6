"""`aqe learn`: boxes like the rejected ones sink, boxes like the accepted ones rise, and nothing else changes."""

import math
import shutil

import geopandas
import numpy as np
import pytest
import shapely

import aqe_engine
from aqe_contract.learning import COMPONENTS, MOST_DECISIONS, Evidence, predict
from aqe_engine.models.catalogue import find_model
from aqe_training.labels.decisions import UNKNOWN, read_decisions
from support.car_park import CARS, add_boxes, append, execute, on_map, review
from support.command import fails, succeeds
from support.places import ROOT, SAMPLE

BARE = [(x, y + 40, *rest) for x, y, *rest in CARS]
"""Boxes on the bare ground between the rows."""
SLOPE, OFFSET = next(each.confidence for each in find_model("fast").card.classes if each.name == "small-vehicle")
EVEN_SCORE = 1 / (1 + math.exp(OFFSET / SLOPE))
"""The score that stands for an even chance."""


def layer(path, name="detections"):
    return geopandas.read_file(path, layer=name, fid_as_index=True)


@pytest.fixture
def park(tmp_path):
    """The cars have the fids 1 to 48, and the false boxes those after."""
    return review(tmp_path / "park.gpkg", CARS, CARS + BARE, score=EVEN_SCORE, confidence=0.5)


def decide(path, status, *fids):
    for fid in fids:
        execute(path, "UPDATE detections SET status = ? WHERE fid = ?", status, fid)


def test_a_few_decisions_sort_the_rest_and_change_nothing_else(park, tmp_path):
    decide(park, "accepted", 1, 10, 20, 30, 40)
    decide(park, "rejected", 50, 60, 70, 80, 90)
    stored = park.read_bytes()
    result = succeeds("learn", park, "-o", tmp_path / "elsewhere/learnt.gpkg")
    assert (result["decided"], result["updated"], park.read_bytes()) == (10, 86, stored)

    before, after = layer(park), layer(tmp_path / "elsewhere/learnt.gpkg")
    assert after.drop(columns="confidence").equals(before.drop(columns="confidence"))
    undecided = after.query("status == 'unreviewed'")["confidence"]
    assert undecided.loc[:48].min() > 0.75
    assert undecided.loc[49:].max() < 0.25
    assert len(aqe_engine.read_boxes(tmp_path / "elsewhere/learnt.gpkg", min_confidence=0.5)) == 48


def test_learning_again_changes_nothing_and_an_undone_decision_is_unlearnt(park, tmp_path):
    unlearnt = aqe_engine.learn(park)["confidence"]
    decide(park, "rejected", 50, 70, 90)
    once = aqe_engine.learn(park, tmp_path / "once.gpkg")["confidence"]
    assert once.equals(aqe_engine.learn(tmp_path / "once.gpkg")["confidence"])
    decide(tmp_path / "once.gpkg", "unreviewed", 50, 70, 90)
    assert unlearnt.equals(aqe_engine.learn(tmp_path / "once.gpkg")["confidence"])
    assert (once != unlearnt).sum() >= 93


def test_drawn_boxes_raise_candidates_like_them_and_those_left_on_checked_ground_sink_theirs(tmp_path):
    path = review(tmp_path / "park.gpkg", CARS, CARS[:12], status="added", score=np.nan, confidence=np.nan)
    add_boxes(path, on_map(CARS + BARE), "candidates", score=0.25, confidence=0.08)
    append(path, "checked_areas", [shapely.envelope(shapely.union_all(on_map(CARS[:12] + BARE[:12])))], {"run": 1})
    execute(path, "UPDATE checked_areas SET classes = '[\"small-vehicle\"]'")
    learnt = aqe_engine.learn(path).query("layer == 'candidates'")["confidence"].to_numpy()
    assert (learnt[:12] == 0).all(), "these lie on the drawn boxes, and would be counted twice"
    assert learnt[12:48].min() > 0.5
    assert (learnt[48:60] == 0).all()
    assert learnt[60:].max() < 0.08


def test_automatic_decisions_are_nobodys_word(tmp_path):
    path = review(tmp_path / "park.gpkg", CARS, CARS[:10], score=EVEN_SCORE, confidence=0.8)
    add_boxes(path, on_map(CARS[10:15]), "candidates", score=EVEN_SCORE, confidence=0.2)
    execute(path, "UPDATE detections SET auto_decision = 'kept'")
    execute(path, "UPDATE candidates SET auto_decision = 'dropped'")
    assert succeeds("learn", path, "-o", tmp_path / "learnt.gpkg")["decided"] == 0
    assert aqe_engine.read_boxes(path)["auto_decision"].tolist() == ["kept"] * 10
    assert aqe_engine.read_boxes(path, reviewed=True).empty
    counted = aqe_engine.count(path).set_index("class").loc["small-vehicle"]
    assert (counted["boxes"], counted["estimate"], counted["basis"]) == (10, 9, "model")
    assert set(read_decisions(path).boxes["role"]) == {UNKNOWN}
    aqe_engine.report(path, tmp_path / "report.html")
    text = " ".join((tmp_path / "report.html").read_text(encoding="utf-8").split())
    assert "10 of the unreviewed boxes were kept and 5 others were dropped" in text


def test_a_box_given_another_class_counts_against_its_first(park):
    for fid in (1, 20, 40):
        append(park, "originals", on_map(CARS[fid - 1]), {"class": "small-vehicle", "detection": fid})
        execute(park, "UPDATE detections SET class = 'van', status = 'corrected' WHERE fid = ?", fid)
    assert aqe_engine.learn(park).query("status == 'unreviewed'")["confidence"].loc[:48].max() < 0.25


def test_a_review_of_the_first_release_gives_a_whole_copy_that_finds_its_raster(tmp_path):
    old = shutil.copy(ROOT / "tests/fixtures/review-v1.gpkg", tmp_path)
    succeeds("learn", old, "-o", tmp_path / "learnt.gpkg", "--raster", SAMPLE)
    for name in ("detections", "candidates", "originals"):
        copied = layer(tmp_path / "learnt.gpkg", name).drop(
            columns=["confidence", "heading_deg", "auto_decision", "found_by"]
        )
        assert copied.reset_index(drop=True).equals(layer(old, name).reset_index(drop=True))
    assert layer(tmp_path / "learnt.gpkg").index.equals(layer(old).index)
    for name in ("detections", "candidates"):
        rows = f"layer == '{name}' and status == 'unreviewed'"
        stored = layer(tmp_path / "learnt.gpkg", name).query("status == 'unreviewed'")["confidence"]
        assert stored.tolist() == aqe_engine.learn(tmp_path / "learnt.gpkg").query(rows)["confidence"].tolist()


def test_an_empty_review_is_copied_and_decisions_are_never_replaced(park, tmp_path):
    assert succeeds("learn", review(tmp_path / "empty.gpkg", []), "-o", tmp_path / "a.gpkg")["updated"] == 0
    decide(park, "accepted", 1)
    assert "one of the inputs" in fails("learn", park, "-o", park, "--overwrite")
    assert "decisions" in fails("learn", tmp_path / "empty.gpkg", "-o", park, "--overwrite")
    assert "must end in .gpkg" in fails("learn", park, "-o", tmp_path / "a.csv")


def evidence_of(outcomes, prior, embeddings=None):
    count = len(outcomes)
    embeddings = np.ones((count, COMPONENTS), np.float32) if embeddings is None else embeddings
    labels = np.zeros(count, int)
    return Evidence(embeddings, np.ones((count, 2)), np.full(count, prior), labels, labels, outcomes)


@pytest.mark.parametrize("real_share", [0.05, 0.3])
def test_many_decisions_that_contradict_the_model_and_each_other_stay_calibrated(real_share):
    outcomes = np.append(np.random.default_rng(0).random(4 * MOST_DECISIONS) < real_share, np.nan)
    assert predict(evidence_of(outcomes, 0.999), 0).confidences == pytest.approx([real_share], abs=0.02)


def test_a_few_rejections_are_not_lost_among_thousands_accepted_at_once():
    embeddings = np.random.default_rng(0).normal(size=(20 * MOST_DECISIONS, COMPONENTS)).astype(np.float32)
    embeddings[1:7, 0] += 40
    outcomes = np.ones(len(embeddings))
    outcomes[:7] = [np.nan, np.nan, 0, 0, 0, 0, 0]
    ordinary, like_the_rejected = predict(evidence_of(outcomes, 0.6, embeddings), 0).confidences
    assert like_the_rejected < 0.5 < 0.99 < ordinary
