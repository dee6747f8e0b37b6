"""The optimiser's schedule, the average of the weights, and what a data set tells a card."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from aqe_engine.reporting import Silence
from aqe_training.config import FitConfig, OptimiserConfig, read_config
from aqe_training.fitting.devices import Replica
from aqe_training.fitting.loop import Objective, fit
from aqe_training.fitting.optimiser import Ema, make_optimiser, rate_factor
from aqe_training.output.card import length_limits_m, suited_gsd_m


@pytest.mark.parametrize(("step", "factor"), [(99, 0.5), (2_000, 1), (6_500, 0.51), (10_000, 0.02)])
def test_the_default_rate_warms_up_stays_and_falls(step, factor):
    assert rate_factor(step, step / 10_000, OptimiserConfig()) == approx(factor)


@pytest.mark.parametrize(("epoch", "factor"), [(7.9, 1), (8.1, 0.1), (10.9, 0.1), (11.1, 0.01)])
def test_the_papers_rate_falls_to_a_tenth_at_epochs_8_and_11(epoch, factor):
    assert rate_factor(10_000, epoch / 24, read_config("faster-rcnn").optimiser) == approx(factor)


def test_only_weights_decay_and_the_backbone_learns_more_slowly():
    network = nn.ModuleDict({"backbone": nn.Linear(2, 2), "head": nn.Linear(2, 2)})
    groups = make_optimiser(network, OptimiserConfig(rate=1)).param_groups
    assert [(each["peak_rate"], each["weight_decay"]) for each in groups] == [(0.4, 0.05), (0.4, 0), (1, 0.05), (1, 0)]


def test_the_average_follows_batch_statistics_too_and_starts_from_the_first_step():
    network = nn.BatchNorm1d(1)
    average = Ema(network, steps=4)
    for step, value in ((0, 8), (1_000, 16)):
        with torch.no_grad():
            network.weight.fill_(value)
            network.running_mean.fill_(value)
        average.update(network, step)
    assert (average.module.weight.item(), average.module.running_mean.item()) == (10, 10)


class Line(Objective):
    def forward(self, batch):
        return (self.network(batch) - (3 * batch - 1)).square().mean()


def test_the_loop_fits_any_network_on_any_batches():
    torch.manual_seed(0)
    batches = SimpleNamespace(steps_an_epoch=50, batch=lambda step: torch.randn(16, 1))
    config = FitConfig(epochs=4, mixed_precision=False, optimiser=OptimiserConfig(rate=0.1, weight_decay=0))
    fitted = fit(Line(nn.Linear(1, 1)), batches, config, Replica(torch.device("cpu")), Silence())
    assert fitted.steps == 200
    assert (fitted.network.weight.item(), fitted.network.bias.item()) == approx((3, -1), abs=0.02)


ON_ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import torch
from aqe_training.fitting.devices import on_spare_cores
torch.set_num_threads(3)
with on_spare_cores():
    print(torch.get_num_threads())
print(torch.get_num_threads())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot hold a process to one core")
def test_threads_follow_the_cores_that_are_free_and_are_then_restored():
    assert subprocess.check_output([sys.executable, "-c", ON_ONE_CORE], text=True, timeout=120).split() == ["1", "3"]


def test_sizes_and_resolution_are_described_only_where_they_are_known():
    def sample(count, gsd_m):
        boxes = np.tile([0, 0, 8, 20, 0], (count, 1))
        labels = {"boxes": boxes, "names": np.full(count, "Car"), "difficult": np.zeros(count, bool)}
        return SimpleNamespace(**labels, gsd_m=gsd_m, native_m=gsd_m)

    shortest, longest = length_limits_m([sample(40, 0.25)], "car")
    assert 1 < shortest < 5 < longest < 20
    assert length_limits_m([sample(40, None), sample(5, 0.25)], "car") is None
    finest, coarsest = suited_gsd_m([sample(1, 0.25), sample(1, None)])
    assert finest < 0.25 < coarsest
    assert suited_gsd_m([sample(1, None)]) is None
