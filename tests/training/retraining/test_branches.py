"""The branched network, and what each branch learns from."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import open_model
from aqe_engine.network.weights import load_network
from aqe_training.crops.batch import Batch
from aqe_training.retraining.child import child_network
from aqe_training.retraining.deadline import Deadline
from aqe_training.retraining.objectives import CorrectionObjective, NewClassObjective, hard_negative
from aqe_training.retraining.replay import synthesise_features
from support.places import ROOT
from support.toy import toy_picture

PARENT = ROOT / "tests" / "fixtures" / "model-v1"
PIXELS = torch.from_numpy(toy_picture(np.random.default_rng(2))[0])[None].float()


def with_corrected_branch(model, labels):
    card = replace(model.card, architecture=replace(model.card.architecture, corrected=tuple(labels)))
    return child_network(load_network(model), card)


@torch.no_grad()
def candidates(network, min_score):
    """Return each row's best class, cell, box, sigma and score, in a fixed order."""
    found = network.select(network(PIXELS), torch.tensor(min_score))
    scores, labels = found.scores.max(1)
    return sorted(torch.column_stack([labels, found.anchor, found.box, found.sigma_rad, scores]).tolist())


def test_an_untrained_corrected_branch_changes_nothing():
    fast = find_model("fast")
    expected = candidates(load_network(fast), 0.002)
    labels = sorted({int(row[0]) for row in expected})
    assert len(labels) > 1
    np.testing.assert_allclose(candidates(with_corrected_branch(fast, labels[::2]), 0.002), expected, atol=1e-5)


@pytest.mark.parametrize("is_checked", [False, True])
def test_ground_is_background_only_where_it_was_checked(is_checked):
    child = load_network(open_model(PARENT))
    none = torch.zeros(0, dtype=torch.long)
    new, known = (Batch(PIXELS, torch.zeros(0, 5), none, none, torch.full((1, 24, 24, n), is_checked)) for n in (2, 3))
    assert (NewClassObjective(child, "added0")(new) > 0) == is_checked
    assert (CorrectionObjective(child, "corrected", known, 2, Deadline(600)).train()(known) > 1e-4) == is_checked


def test_accepting_the_models_own_boxes_does_not_shrink_sigma():
    child = load_network(open_model(PARENT))
    with torch.no_grad():
        found = child.select(child(PIXELS), torch.tensor(0.5))
    boxes = found.box[found.scores.argmax(1) == 0]
    zeros = torch.zeros(len(boxes), dtype=torch.long)
    accepted = Batch(PIXELS, boxes, zeros, zeros, torch.zeros(1, 24, 24, 3, dtype=torch.bool))
    correction = CorrectionObjective(child, "corrected", accepted, 2, Deadline(0))
    biases = [head.box.bias for head in correction.network.heads]
    for bias in biases:
        bias.data[child.code.parts["sigma"]] -= 0.2
    correction(accepted).backward()
    assert (
        len(boxes) and sum(child.code.take(bias.grad, "sigma") for bias in biases) < -0.3
    )  # the labels alone give about 0


def test_synthesised_features_show_every_class():
    child = load_network(open_model(PARENT))
    torch.manual_seed(0)
    with torch.no_grad():
        empty = child.backbone(child.normalise(torch.randint(90, 130, (2, 192, 192, 3))))
    branch = child.branches["corrected"]
    assert branch(empty).logits.sigmoid().max() < 0.3
    assert branch(synthesise_features(branch, empty, 2, Deadline(600))).logits.sigmoid().amax((0, 1)).min() > 0.5


def test_synthesis_stops_when_its_time_is_up(monkeypatch):
    child = load_network(open_model(PARENT))
    steps = []
    deadline = SimpleNamespace(left_s=lambda: 3 - len(steps))
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: steps.append(1))
    like = child.requires_grad_(False).backbone(child.normalise(PIXELS))
    synthesise_features(child.branches["corrected"], like, 2, deadline)
    assert len(steps) == 3


def test_a_hard_negative_is_the_negative_and_is_background_only_away_from_objects():
    pixels = torch.zeros(2, 64, 64, 3)
    checked = torch.ones(2, 8, 8, 1, dtype=torch.bool)
    pixels[:, :8] = 255
    checked[:, 7] = False
    boxes = torch.tensor([[16, 32, 32, 2, math.pi / 2], [48, 32, 10, 10, 0]])
    negative = hard_negative(Batch(pixels, boxes, torch.tensor([0, 0]), torch.tensor([0, 1]), checked))
    assert torch.equal(negative.pixels, 255 - pixels[:1]) and not len(negative.boxes)
    checked[0, 1:7, 1:3] = False
    assert torch.equal(negative.checked, checked[:1])
