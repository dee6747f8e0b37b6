"""The parts of the paper's hosts, and what every network must do."""

import math
import re

import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn import functional as F
from torchvision.ops import MultiScaleRoIAlign, box_convert, box_iou

from aqe_engine.backends.onnx_backend import open_session
from aqe_engine.models.card import Architecture, Card, ObjectClass
from aqe_engine.network.export import export_onnx
from aqe_engine.network.paper.proposals import (
    RegionProposalNetwork,
    apply_deltas,
    deltas_between,
    greedy_nms,
    parallel_nms,
)
from aqe_engine.network.paper.pyramid import upright_iou
from aqe_engine.network.paper.retinanet import RetinaNet
from aqe_engine.network.paper.two_stage import pool_rotated, pool_upright
from aqe_engine.network.weights import build_network, fold_batch_norm, with_auxiliary_outputs
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.paper.matching import draw, envelopes, match_anchors, match_regions
from aqe_training.paper.objectives import class_loss
from aqe_training.training import objective_for
from support.toy import SMALL

HOSTS = ["dense", "retinanet", "faster-rcnn", "roi-transformer", "redet"]
BOXES = [[30, 40, 30, 12, 0.4], [70, 20, 6, 3, 2.0], [50, 60, 90, 50, -1.0]]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def card_of(host, angle="aqe"):
    backbone = {"backbone": "reresnet10"} if host == "redet" else {}
    architecture = Architecture(**SMALL["architecture"] | backbone, host=host, angle=angle)
    return Card(name="toy", classes=(ObjectClass("bar"), ObjectClass("slab")), architecture=architecture)


def batch_of(boxes, checked=(True, True), size=96):
    """Two crops, with every object in the second and of the first class."""
    boxes = torch.tensor(boxes).reshape(-1, 5)
    coverage = torch.tensor(checked).expand(2, size // 8, size // 8, 2)
    labels = torch.zeros(len(boxes), dtype=torch.long)
    return Batch(255 * torch.rand(2, size, size, 3), boxes, labels, labels + 1, coverage)


def random_upright(*shape):
    return torch.cat([60 * torch.rand(*shape, 2), 20 + 20 * torch.rand(*shape, 2)], -1)


def test_upright_iou_is_torchvisions():
    boxes = random_upright(50)
    bounds = box_convert(boxes, "cxcywh", "xyxy")
    torch.testing.assert_close(upright_iou(boxes[:, None], boxes), box_iou(bounds, bounds))


def test_deltas_lead_from_an_anchor_to_its_box():
    anchors, boxes = random_upright(2, 20)
    torch.testing.assert_close(apply_deltas(anchors, deltas_between(anchors, boxes)), boxes)


def test_suppression_in_rounds_keeps_what_greedy_suppression_keeps_and_little_more():
    boxes = random_upright(3, 400)
    exact = greedy_nms(boxes)
    quick = parallel_nms(boxes)
    assert exact.sum() < 800
    assert quick[exact].all()
    assert quick.sum() <= 1.02 * exact.sum()


def test_pooling_reads_the_right_places_of_the_right_level():
    def ramp(stride):
        y, x = torch.meshgrid(torch.arange(0.0, 512, stride), torch.arange(0.0, 640, stride), indexing="ij")
        return torch.stack([x, y, torch.full_like(x, stride)]).expand(2, -1, -1, -1)

    levels = [ramp(stride) for stride in (4, 8, 16, 32)]
    regions = torch.tensor([[[100, 60, 70, 35, 0], [300, 250, 280, 210, 0]], [[300, 250, 140, 105, 0]] * 2]).float()
    for pool in (pool_upright, pool_rotated):
        middles = pool(levels, regions)[..., 3, 3].flatten(0, 1).tolist()
        assert middles[:3] == [approx([100, 60, 4]), approx([300, 250, 16]), approx([300, 250, 8])]

    # A quarter turn sends a region's rows down the picture, in steps of 1.2 * 70 / 7, and its columns to the left.
    regions[..., 4] = math.pi / 2
    x, y, _ = pool_rotated(levels, regions)[0, 0]
    assert y[0].tolist() == approx([24, 36, 48, 60, 72, 84, 96], abs=1e-3)
    assert x[:, 0].tolist() == approx([121, 114, 107, 100, 93, 86, 79], abs=1e-3)
    overhanging = torch.tensor([630.0, 510, 100, 100, 1]).expand(2, 1, 5)
    assert pool_rotated(levels, overhanging)[:, :, 2].flatten().tolist() == approx([4] * 98, abs=1e-3)


@pytest.mark.parametrize("layout", [RegionProposalNetwork.anchors, RetinaNet.anchors])
def test_matching_near_anchors_finds_what_comparing_all_would(layout):
    batch = batch_of(BOXES)
    anchors = torch.cat(layout.on([torch.zeros(1, 1, *[math.ceil(96 / stride)] * 2) for stride in layout.strides]))
    truth, _, iou, _ = match_anchors(anchors, layout, batch)
    best, owner = upright_iou(anchors[:, None], envelopes(batch.boxes)).max(1)
    is_good = best > 0.5
    assert is_good.sum() > 3
    torch.testing.assert_close(iou[1, is_good], best[is_good])
    assert torch.equal(truth[1, is_good], batch.boxes[owner[is_good]])
    assert (truth[1, iou[1] >= 0.5] == batch.boxes[1]).all(1).any(), "an object smaller than any anchor still gets one"
    assert not iou[0].any()


def test_regions_are_matched_with_envelopes_or_with_the_boxes_themselves():
    batch = batch_of([[50, 50, 40, 10, math.pi / 2]])
    regions = torch.tensor([[50, 50, 10, 40, 0], [50, 50, 10, 40, math.pi / 2]]).expand(2, -1, -1)
    assert match_regions(regions, batch, upright=True).iou.tolist() == [[0, 0], approx([1, 1])]
    assert match_regions(regions, batch, upright=False).iou.tolist() == [[0, 0], approx([1, 1 / 7], abs=1e-5)]


def test_drawing_caps_the_positives_and_marks_the_padding():
    is_positive = torch.arange(100) < torch.tensor([[30], [2], [0]])
    is_negative = torch.arange(100) >= torch.tensor([[50], [50], [97]])
    rows, is_drawn = draw(is_positive, is_negative, 16, 4)
    assert is_drawn.sum(1).tolist() == [16, 16, 3]
    assert (is_positive.gather(1, rows) & is_drawn)[:, :4].sum(1).tolist() == [4, 2, 0]
    assert (is_negative.gather(1, rows) & is_drawn).sum(1).tolist() == [12, 14, 3]


def test_a_region_without_an_object_may_be_any_unchecked_class():
    logits = torch.tensor([2.0, 5.0]).log().expand(1, 4, 2)  # with the background, shares of 1, 2 and 5 in 8
    checked = torch.tensor([[[True, True], [True, True], [True, False], [False, False]]])
    loss = class_loss(logits, torch.zeros(1, 4).long(), torch.tensor([[True, False, False, False]]), checked)
    assert (-loss[0]).exp().tolist() == approx([2 / 8, 1 / 8, 6 / 8, 1])


@pytest.mark.parametrize("host", HOSTS)
def test_unchecked_ground_teaches_nothing(host):
    objective = objective_for(build_network(card_of(host)), LossConfig())
    loss = objective(batch_of([], checked=(False, False)))
    loss.backward()
    assert loss == 0
    assert not any(each.grad is not None and each.grad.any() for each in objective.parameters())
    assert objective(batch_of([])) > 0


@pytest.mark.parametrize("angle", ["calibrated", "aqe", "regression", "csl"])
@pytest.mark.parametrize("host", HOSTS)
def test_every_head_trains_on_every_host_in_16_bits(host, angle, monkeypatch):
    def pool_with_own_scalars(*arguments, pool=MultiScaleRoIAlign.forward):
        with torch.device("cpu"):
            return pool(*arguments)

    monkeypatch.setattr(MultiScaleRoIAlign, "forward", pool_with_own_scalars)
    card = card_of(host, angle)
    config = LossConfig(auxiliary=("regression",))
    objective = objective_for(build_network(card, auxiliary=1), config)
    batch = batch_of(BOXES)
    # A tensor made without naming its device lands on `meta` and fails, as it would beside those on a GPU.
    with torch.autocast("cpu", torch.bfloat16), torch.device("meta"):
        loss = objective(batch)
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(each.grad.isfinite().all() for each in objective.parameters() if each.grad is not None)
    assert any(name.endswith("box.weight") and each.grad.any() for name, each in objective.named_parameters())


@pytest.mark.parametrize("host", HOSTS)
@torch.no_grad()
def test_dropping_auxiliary_branches_changes_no_box(host):
    card = card_of(host)
    pixels = batch_of([]).pixels
    wide = build_network(card, auxiliary=181).eval()
    narrow = with_auxiliary_outputs(wide, card, 0).eval()
    assert narrow(pixels).codes.shape[2] == 6
    expected, found = (each.select(each(pixels), torch.tensor(0.0)) for each in (wide, narrow))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("host", HOSTS[1:])
@torch.no_grad()
def test_half_precision_weights_leave_places_in_single_precision(host):
    network = build_network(card_of(host)).eval()
    fold_batch_norm(network)
    prediction = network.half()(F.pad(batch_of([]).pixels, (0, 0, 0, 32)).byte())
    assert prediction.references.dtype == torch.float32
    assert network.select(prediction, torch.tensor(0.0)).packed().isfinite().all()


@pytest.mark.parametrize(("host", "angle"), [("retinanet", "aqe"), ("dense", "csl")])
@torch.no_grad()
def test_the_onnx_graph_is_right_at_any_size_and_holds_no_source_paths(host, angle, tmp_path):
    network = build_network(card_of(host, angle)).eval()
    export_onnx(network, tmp_path / "network.onnx")
    assert not re.search(rb"\.py\b|site-packages", (tmp_path / "network.onnx").read_bytes())
    session = open_session(tmp_path / "network.onnx")
    for size in ((3, 160, 288), (1, 32, 32)):
        pixels = torch.randint(256, (*size, 3), dtype=torch.uint8)
        expected = network.select(network(pixels), torch.tensor(0.0)).packed().numpy()
        (found,) = session.run(None, {"pixels": pixels.numpy(), "min_score": np.array(0, np.float32)})
        # An untrained classifier's best bins can tie.
        assert np.isclose(found, expected, atol=1e-3, equal_nan=True).all(1).mean() > 0.999
    (nothing,) = session.run(None, {"pixels": pixels.numpy(), "min_score": np.array(1, np.float32)})
    assert nothing.shape == (0, found.shape[1])
