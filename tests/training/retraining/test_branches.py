"""The branched network, and what each branch learns from."""

import math

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import open_model
from aqe_engine.network.weights import load_network
from aqe_training.crops.batch import Batch
from aqe_training.retraining.fine_tuning import child_network
from aqe_training.retraining.objectives import BranchObjective, hard_negative
from support.places import ROOT
from support.toy import toy_picture

PARENT = ROOT / "tests" / "fixtures" / "model-v1"
PIXELS = torch.from_numpy(toy_picture(np.random.default_rng(2))[0])[None].float()


def with_corrected_branch(model, labels):
    card = replace(model.card, architecture=replace(model.card.architecture, corrected=tuple(labels)))
    child = child_network(load_network(model), card)
    child.branches["corrected"].heads.load_state_dict(child.heads.state_dict())
    return child


@torch.no_grad()
def candidates(network, min_score):
    """Return each row's best class, cell, box, sigma and score, in a fixed order."""
    found = network.select(network(PIXELS), torch.tensor(min_score))
    scores, labels = found.scores.max(1)
    return sorted(torch.column_stack([labels, found.anchor, found.box, found.sigma_rad, scores]).tolist())


def test_a_stored_corrected_branch_answers_for_its_classes_alone():
    fast = find_model("fast")
    expected = candidates(load_network(fast), 0.002)
    labels = sorted({int(row[0]) for row in expected})
    assert len(labels) > 1
    np.testing.assert_allclose(candidates(with_corrected_branch(fast, labels[::2]), 0.002), expected, atol=1e-5)


@pytest.mark.parametrize("is_checked", [False, True])
def test_ground_is_background_only_where_it_was_checked(is_checked):
    child = load_network(open_model(PARENT))
    none = torch.zeros(0, dtype=torch.long)
    batch = Batch(PIXELS, torch.zeros(0, 5), none, none, torch.full((1, 24, 24, 2), is_checked))
    assert (BranchObjective(child, "added0")(batch) > 0) == is_checked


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
