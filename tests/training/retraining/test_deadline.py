"""Keeping to a deadline, by a made-up clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from aqe_training.retraining.deadline import Budget
from aqe_training.retraining.samples import subsample
from aqe_training.sample import Sample


def budget(left_s, searching_s=10):
    return Budget(SimpleNamespace(seconds=600, left_s=lambda: left_s), 2, searching_s)


def test_branches_share_what_finishing_leaves():
    early = budget(500)
    assert 2 * early.training_s(0) == early.training_s(1) == pytest.approx(500 - early.finishing_s)


def test_a_slow_evaluation_shortens_training_but_a_branch_always_gets_some_time():
    assert budget(500, searching_s=100).training_s(0) < budget(500).training_s(0)
    assert budget(-100).training_s(0) == budget(0).training_s(1) > 0


def test_the_same_images_are_compared_every_time_and_more_time_only_adds_to_them():
    nothing = np.zeros(0)
    pictures = [Sample("", "", "", None, (0, 0, 1000, 1000), nothing, nothing, nothing, ()) for _ in range(300)]
    few = subsample(pictures, 20e6)
    assert len(few) == 20 and few != pictures[:20]
    assert subsample(pictures, 50e6)[:20] == few
    assert set(subsample(pictures, 1e9)) == set(pictures)
