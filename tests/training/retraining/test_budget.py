"""Keeping to a time limit on a busy machine, by made-up clocks."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from aqe_engine.reporting import Silence
from aqe_training.fitting import threads
from aqe_training.retraining.budget import Budget
from aqe_training.sample import Sample


def budget(slowness, left_s=600):
    return Budget(SimpleNamespace(seconds=600, left_s=lambda: left_s), slowness, searching_s=10)


def test_a_slow_machine_decodes_and_judges_less_and_keeps_more_for_the_finish():
    nothing = np.zeros(0)
    pictures = [Sample("", "", "", None, (0, 0, 1000, 1000), nothing, nothing, nothing, ()) for _ in range(300)]
    idle, busy = budget(1), budget(4)
    assert [len(each.judged(pictures, Silence())) for each in (idle, busy)] == [240, 60]
    assert busy.decoded_gb == pytest.approx(idle.decoded_gb / 4)
    assert [each.training_s(1, 1) for each in (idle, busy)] == [568, 532]


def test_branches_share_what_is_left_and_always_get_some_time():
    assert [budget(1, left_s).training_s(2, 2) for left_s in (232, 0)] == [100, 60]


def test_threads_follow_the_cores_that_are_free_and_are_then_restored(monkeypatch):
    counts, granted, clock = [], iter([7.9, 5.3, 0.4]), itertools.count(step=100)
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(threads, "_cores_granted", lambda _: next(granted))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    with threads.on_spare_cores() as follow_load:
        follow_load()
        follow_load()
    assert counts == [8, 5, 1, 8]
