"""Which samples and classes a retraining takes."""

import numpy as np
import pytest
import shapely
from msgspec.structs import replace

from aqe_engine.models.card import ObjectClass
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model
from aqe_engine.reporting import Reporter
from aqe_training.retraining.child import child_card, classes_to_train
from aqe_training.retraining.samples import for_crops, split
from aqe_training.sample import Checked, LabelSet, Sample

FAST = find_model("fast")
GROUND = shapely.box(0, 0, 200, 200)


def sample(names, checked=(), path="a.tif", gsd_m=None):
    boxes = np.tile([100.0, 60, 40, 20, 0], (len(names), 1))
    areas = (Checked(GROUND, frozenset(checked)),)
    difficult = np.zeros(len(names), bool)
    return Sample(path, path, path, None, (0, 0, 200, 200), boxes, np.array(names), difficult, areas, gsd_m)


def test_a_class_that_was_only_looked_for_is_not_taught():
    assert classes_to_train([sample(["Small Vehicle"] * 5, FAST.card.names)], FAST.card, Reporter()) == [
        "small-vehicle"
    ]


def test_a_new_class_without_checked_ground_is_left_out_with_a_warning(caplog):
    assert classes_to_train([sample(["ship"] * 5 + ["buoy"])], FAST.card, Reporter()) == ["ship"]
    assert "'buoy'" in caplog.text


def test_a_branch_hears_nothing_of_classes_that_it_is_not_taught():
    both = sample(["Ship", "buoy"], ["Ship", "plane", "buoy"])
    other = sample(["buoy"], ["buoy"])
    (heard,) = for_crops([both, other], ["ship"])
    assert heard.names.tolist() == ["Ship"]
    assert {name for each in heard.checked for name in each.classes} == {"ship"}


def test_size_limits_widen_to_the_new_labels():
    parent = Model(FAST.folder, replace(FAST.card, classes=(ObjectClass("ship", length_m=(20, 300)),)))
    card = child_card("child", parent, ["ship"], [sample(["Ship"], gsd_m=0.25)])
    assert card.classes[0].length_m == (8, 300)


def test_a_new_class_that_was_declared_round_is_round():
    card = child_card("child", FAST, ["buoy", "Parasol"], [sample(["buoy", "Parasol"])], ["parasol"])
    assert {each.name: each.round for each in card.classes[-2:]} == {"buoy": False, "Parasol": True}


def test_a_picture_that_one_set_holds_out_is_not_learnt_from_another():
    declared = LabelSet([sample(["ship"] * 5, path="a.tif")], [sample(["ship"], path="b.tif")], ("ship",))
    train, held_out = split([declared, LabelSet([sample(["ship"], path="b.tif")], [], ("ship",))])
    assert ([each.path for each in train], [each.path for each in held_out]) == (["a.tif"], ["b.tif"])


def test_five_boxes_are_enough_though_one_is_held_out():
    train, held_out = split([LabelSet([sample(["ship"], path=f"{n}.tif") for n in range(5)], [], ("ship",))])
    assert (len(train), len(held_out)) == (4, 1)


@pytest.mark.parametrize("checked", range(5))
def test_a_new_classs_only_checked_place_is_learnt_from(checked):
    samples = [sample(["buoy"], ["buoy"] * (n == checked), path=f"{n}.tif") for n in range(5)]
    train, held_out = split([LabelSet(samples, [], ("buoy",))])
    assert (classes_to_train(train, FAST.card, Reporter()), len(held_out)) == (["buoy"], 1)
