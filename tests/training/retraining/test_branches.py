"""The branched network, and what each branch learns from."""

import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace

from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import open_model
from aqe_engine.network.quantise import export_int8
from aqe_engine.network.weights import load_network
from aqe_training.crops.batch import Batch
from aqe_training.retraining.objective import Learning, Mending
from aqe_training.retraining.offspring import offspring
from aqe_training.retraining.rehearsal import invent_features
from aqe_training.retraining.strange_ground import strange_ground
from aqe_training.retraining.time_limit import TimeLimit
from support.places import ROOT
from support.toy import toy_picture

PARENT = ROOT / "tests" / "fixtures" / "model-v1"
PIXELS = torch.from_numpy(toy_picture(np.random.default_rng(2))[0])[None].float()


def with_corrected_branch(model, labels):
    card = replace(model.card, architecture=replace(model.card.architecture, corrected=tuple(labels)))
    return offspring(load_network(model), card)


@torch.no_grad()
def candidates(network, min_score):
    """Return each row's cell, box, best class and its score, in a fixed order."""
    rows = network.select(network(PIXELS), torch.tensor(min_score))
    scores, labels = rows[:, 9:].max(1)
    return sorted(torch.column_stack([rows[:, :9], labels, scores]).tolist())


def test_an_untrained_corrected_branch_changes_nothing():
    fast = find_model("fast")
    expected = candidates(load_network(fast), 0.002)
    labels = sorted({int(row[9]) for row in expected})
    assert len(labels) > 1
    np.testing.assert_allclose(candidates(with_corrected_branch(fast, labels[::2]), 0.002), expected, atol=1e-5)


@pytest.mark.parametrize("is_checked", [False, True])
def test_ground_is_background_only_where_it_was_checked(is_checked):
    child, none = load_network(open_model(PARENT)), torch.zeros(0, dtype=torch.long)
    new, known = (Batch(PIXELS, torch.zeros(0, 5), none, none, torch.full((1, 24, 24, n), is_checked)) for n in (2, 3))
    assert (Learning(child, "added0")(new) > 0) == is_checked
    assert (Mending(child, "corrected", known, 2, TimeLimit(600)).train()(known) > 1e-4) == is_checked


def test_accepting_the_models_own_boxes_does_not_shrink_sigma():
    child = load_network(open_model(PARENT))
    boxes = torch.tensor([row[3:8] for row in candidates(child, 0.5) if row[9] == 0])
    zeros = torch.zeros(len(boxes), dtype=torch.long)
    accepted = Batch(PIXELS, boxes, zeros, zeros, torch.zeros(1, 24, 24, 3, dtype=torch.bool))
    mending = Mending(child, "corrected", accepted, 2, TimeLimit(0))
    biases = [head.box.bias for head in mending.network.heads]
    for bias in biases:
        bias.data[-1] -= 0.2
    mending(accepted).backward()
    assert len(boxes) and sum(bias.grad[-1] for bias in biases) < -0.3  # the labels alone give about 0


def test_invented_features_show_every_class():
    child = load_network(open_model(PARENT))
    torch.manual_seed(0)
    with torch.no_grad():
        empty = child.backbone(child.normalise(torch.randint(90, 130, (2, 192, 192, 3))))
    branch = child.branches["corrected"]
    assert branch(empty).logits.sigmoid().max() < 0.3
    assert branch(invent_features(branch, empty, 2, TimeLimit(600))).logits.sigmoid().amax((0, 1)).min() > 0.5


def test_inventing_stops_when_its_time_is_up(monkeypatch):
    child, steps, limit = load_network(open_model(PARENT)), [], SimpleNamespace(left_s=lambda: 3 - len(steps))
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: steps.append(1))
    like = child.requires_grad_(False).backbone(child.normalise(PIXELS))
    invent_features(child.branches["corrected"], like, 2, limit)
    assert len(steps) == 3


def test_strange_ground_is_the_negative_and_is_background_only_away_from_objects():
    pixels, checked = torch.zeros(2, 64, 64, 3), torch.ones(2, 8, 8, 1, dtype=torch.bool)
    pixels[:, :8], checked[:, 7] = 255, False
    boxes = torch.tensor([[16, 32, 32, 2, math.pi / 2], [48, 32, 10, 10, 0]])
    strange = strange_ground(Batch(pixels, boxes, torch.tensor([0, 0]), torch.tensor([0, 1]), checked))
    assert torch.equal(strange.pixels, 255 - pixels[:1]) and not len(strange.boxes)
    checked[0, 1:7, 1:3] = False
    assert torch.equal(strange.checked, checked[:1])


@pytest.mark.slow
def test_int8_takes_a_retrained_branch_afresh_and_all_else_from_the_parent(tmp_path):
    fast, pictures = find_model("fast"), PIXELS.byte().numpy()
    network = with_corrected_branch(fast, [4])
    export_int8(network, tmp_path / "child.onnx", pictures, fast.onnx("int8"), ["corrected"])
    network.branches["corrected"].neck.lateral[0].conv.weight.data.neg_()
    export_int8(network, tmp_path / "grandchild.onnx", pictures, tmp_path / "child.onnx", ["corrected"])

    parent, child, grandchild = (
        {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
        for path in (fast.onnx("int8"), tmp_path / "child.onnx", tmp_path / "grandchild.onnx")
    )
    weight, scale = "neck.lateral.0.conv.weight_quantized", "neck/lateral.0/act/Relu_output_0_scale"
    assert (grandchild[f"network.{weight}"] == parent[f"network.{weight}"]).all()
    assert grandchild[f"/network/corrected/{scale}"] == parent[f"/network/{scale}"]
    before, after = (each[f"network.branches.corrected.{weight}"].ravel() for each in (child, grandchild))
    assert np.corrcoef(before, after)[0, 1] < -0.9
