"""Corrections to the classes that a model knows go into its memory, on real imagery and without torch."""

import shutil

import geopandas
import numpy as np
import pytest

import aqe_engine
from aqe_engine import devices
from aqe_engine.inference.memory import NO_FRONT, Memory, example_type
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.models.folder import MEMORY
from aqe_training.retraining import examples
from support.car_park import execute
from support.command import fails, succeeds
from support.places import SAMPLE


def at(boxes, places):
    """Return, for each place, the row of the box that is centred within a metre of it, or nothing."""
    return geopandas.sjoin_nearest(places.centroid.to_frame(), boxes.set_geometry(boxes.centroid), max_distance=1)


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    """Of the cars in order of score, the best are accepted, the next turned round, and the weakest rejected."""
    path = tmp_path_factory.mktemp("review") / "review.gpkg"
    succeeds("detect", SAMPLE, "-o", path, "--classes", "small-vehicle")
    boxes = geopandas.read_file(path, layer="detections", fid_as_index=True).sort_values("score", ascending=False)
    turned = boxes.dropna(subset="heading_deg")[:3]
    accepted = boxes.drop(turned.index)[:10]
    rejected = boxes.drop(turned.index)[-15:]
    for status, rows in (("accepted", accepted), ("corrected", turned), ("rejected", rejected)):
        for fid in rows.index.tolist():
            execute(path, "UPDATE detections SET status = ? WHERE fid = ?", status, fid)
    execute(path, "UPDATE detections SET heading_deg = (heading_deg + 180) % 360 WHERE status = 'corrected'")
    return path, accepted, turned, rejected


@pytest.fixture(scope="module")
def child(review):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "has_torch", lambda: False)
        options = "--model", "fast", "--differences", review[0].with_name("differences.gpkg")
        return succeeds("retrain", review[0], "-o", review[0].with_name("child"), *options)["output"]


def test_the_differences_are_the_boxes_that_only_one_model_shows(review, child):
    differences = geopandas.read_file(review[0].with_name("differences.gpkg"))
    old, new = (aqe_engine.detect(SAMPLE, model=model) for model in ("fast", child))
    dropped, added = (differences[differences["difference"] == each] for each in ("dropped", "added"))
    assert len(new) - len(old) == len(added) - len(dropped) < -10
    assert len(at(old, dropped)) == len(dropped)
    assert len(at(new, added)) == len(added)


def test_rejected_boxes_stay_away_and_accepted_ones_stay(review, child):
    _, accepted, _, rejected = review
    found = aqe_engine.detect(SAMPLE, model=child, classes=["small-vehicle"])
    assert len(at(found, rejected)) <= 1
    assert len(at(found, accepted)) == len(accepted)


def test_a_heading_that_was_turned_round_does_not_come_back(review, child):
    turned = review[2]
    found = at(aqe_engine.detect(SAMPLE, model=child, classes=["small-vehicle"]), turned)
    assert len(found) == len(turned) == 3
    assert not (np.cos(np.radians(found["heading_deg"] - turned["heading_deg"])) > 0).any()


def test_other_classes_are_untouched(child):
    before, after = (aqe_engine.detect(SAMPLE, model=model, min_score=0.1) for model in ("fast", child))
    before, after = (each.query("`class` != 'small-vehicle'")["score"].tolist() for each in (before, after))
    assert len(before) and before == pytest.approx(after, abs=1e-4)


def test_retraining_again_keeps_earlier_decisions_but_for_those_taken_back(review, child, tmp_path):
    again = shutil.copy(review[0], tmp_path / "again.gpkg")
    execute(again, "UPDATE detections SET status = 'unreviewed' WHERE status = 'rejected'")
    regretted, rejected = review[3][:5], review[3][5:]
    for fid in regretted.index.tolist():
        execute(again, "UPDATE detections SET status = 'accepted' WHERE fid = ?", fid)
    grandchild = succeeds("retrain", again, "-o", tmp_path / "grandchild", "--model", child)["output"]
    found = aqe_engine.detect(SAMPLE, model=grandchild, classes=["small-vehicle"])
    assert len(at(found, regretted)) == 5
    assert len(at(found, rejected)) <= 1


def test_a_damaged_memory_is_named(child, tmp_path):
    model = shutil.copytree(child, tmp_path / "model")
    (model / MEMORY).write_bytes((model / MEMORY).read_bytes()[:-1])
    assert f"{MEMORY} is damaged" in fails("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", model)


def test_of_very_many_examples_the_mistakes_are_kept_and_the_others_are_weighted():
    many = np.zeros(8000, example_type(2))
    many["features"] = np.indices((80, 100)).reshape(2, -1).T
    many["score"] = 0.8
    many["is_real"][40:] = True
    many["count"] = 1
    kept = examples.thinned(many, Card(name="", classes=(ObjectClass("car"),)))
    assert len(kept) < 1.1 * examples.MOST_A_CLASS
    assert (~kept["is_real"]).sum() == 40
    assert kept["count"].sum() == pytest.approx(8000, rel=0.1)


def test_a_real_example_raises_its_twin_fully_and_a_cousin_hardly():
    remembered = np.zeros(1, example_type(2))
    remembered[0] = (0, 0.2, 0.25, (20, 10), (1, 0), True, NO_FRONT, 1)
    memory = Memory(remembered, Card(name="", classes=(ObjectClass("car"),)))
    opinions = np.zeros(3, [("fronts", "f4", 4), ("features", "f4", 2)])
    opinions["features"] = [(1, 0), (1, 0.4), (0, 1)]
    twin, cousin, stranger = memory.recall(np.zeros(3), np.full(3, 0.2), np.tile((20, 10), (3, 1)), opinions)[0]
    assert twin > 0.4
    assert 0.2 < cousin < 0.22
    assert stranger == pytest.approx(0.2)
