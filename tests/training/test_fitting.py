"""The optimiser's schedule, the average of the weights, and what a data set tells a card."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from aqe_training.config import OptimiserConfig, read_config
from aqe_training.fitting.description import length_limits_m, suited_gsd_m
from aqe_training.fitting.optimiser import Average, make_optimiser, rate_factor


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
    average = Average(network, steps=4)
    for step, value in ((0, 8), (1_000, 16)):
        with torch.no_grad():
            network.weight.fill_(value)
            network.running_mean.fill_(value)
        average.update(step)
    assert (average.network.weight.item(), average.network.running_mean.item()) == (10, 10)


def test_sizes_and_resolution_are_described_only_where_they_are_known():
    def sample(count, gsd_m):
        boxes = np.tile([0, 0, 8, 20, 0], (count, 1))
        return SimpleNamespace(boxes=boxes, names=np.full(count, "Car"), difficult=np.zeros(count, bool), gsd_m=gsd_m)

    shortest, longest = length_limits_m([sample(40, 0.25)], "car")
    assert 1 < shortest < 5 < longest < 20
    assert length_limits_m([sample(40, None), sample(5, 0.25)], "car") is None
    finest, coarsest = suited_gsd_m([sample(1, 0.25), sample(1, None)])
    assert finest < 0.25 < coarsest
    assert suited_gsd_m([sample(1, None)]) is None
