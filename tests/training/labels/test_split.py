"""Holding out by place."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aqe_training.labels.split import hold_out
from aqe_training.sample import Sample


def sample(place, *names):
    boxes, flags = np.ones((len(names), 5)), np.zeros(len(names), bool)
    return Sample("", str(place), "", None, (0, 0, 9, 9), boxes, np.array(names, str), flags, ())


@given(st.lists(st.tuples(st.integers(0, 9), st.lists(st.sampled_from("abc"), max_size=5))), st.integers(0, 9))
def test_places_stay_whole_and_every_class_keeps_half_for_training(contents, seed):
    samples = [sample(place, *names) for place, names in contents]
    train, val = hold_out(samples, seed=seed)
    assert len(train) + len(val) == len(samples)
    assert {each.place for each in train}.isdisjoint(each.place for each in val)
    for name in "abc":
        assert sum((each.names == name).sum() for each in train) >= sum((each.names == name).sum() for each in val)


def test_a_rare_class_gets_its_share_too():
    samples = [sample(place, *["car"] * 20) for place in range(95)] + [sample(f"r{n}", "rare") for n in range(5)]
    _, val = hold_out(samples)
    assert [sum(name in each.names for each in val) for name in ("car", "rare")] == [19, 1]


def test_the_split_depends_on_the_seed_and_not_on_the_order():
    samples = [sample(place, "car") for place in range(20)]
    assert set(hold_out(samples)[1]) == set(hold_out(samples[::-1])[1]) != set(hold_out(samples, seed=1)[1])


def test_two_places_are_enough_and_one_is_not():
    assert [len(part) for part in hold_out([sample(1, "car"), sample(2, "car")])] == [1, 1]
    assert [len(part) for part in hold_out([sample(1, "car"), sample(1, "car")])] == [2, 0]
