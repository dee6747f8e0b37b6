"""The int8 network stays close to the float one."""

from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.catalogue import find_model
from aqe_engine.network.equalise import equalise
from aqe_engine.network.quantise import export_int8
from aqe_engine.network.rounding import LEVELS, input_moments, rounded
from aqe_engine.network.weights import load_network
from aqe_engine.search.onnx_runner import OnnxRunner
from support.places import SAMPLE


@pytest.fixture(scope="module")
def pictures():
    with open_scene(SAMPLE, gsd_m=1 / 3) as scene:
        return np.stack([scene.read(left, top, 288, 288) for left in (0, 600) for top in (0, 300, 600)])


@pytest.mark.parametrize("groups", [1, 8])
@torch.no_grad()
def test_rounding_keeps_to_the_levels_and_beats_the_nearest_level(groups):
    torch.manual_seed(0)
    conv = nn.Conv2d(8, 8, 3, groups=groups, bias=False)
    features = 2 + nn.functional.interpolate(torch.randn(1, 8, 6, 6), size=(40, 40), mode="bilinear")
    step = conv.weight.abs().amax((1, 2, 3), keepdim=True) / LEVELS
    ours, nearest = rounded(conv.weight, input_moments(conv, features)), (conv.weight / step).round() * step
    assert torch.allclose(ours / step, (ours / step).round(), atol=1e-3)
    assert torch.allclose(ours.abs().amax((1, 2, 3)), conv.weight.abs().amax((1, 2, 3)))
    errors = [nn.functional.conv2d(features, each - conv.weight, groups=groups).norm() for each in (ours, nearest)]
    assert errors[0] < 0.6 * errors[1]


@torch.no_grad()
def test_equalising_lifts_a_faint_channel_and_changes_no_output(pictures):
    network = load_network(find_model("fast"))
    block = network.backbone.blocks[2][1]
    norm, channel = block.pw_exp.bn, block.pw_exp.bn.weight.abs().argmax()
    norm.weight[channel] /= 64
    norm.bias[channel] /= 64
    faint, before = norm.weight[channel].item(), network(torch.tensor(pictures[-1:]))
    equalise(network, pictures)
    after = network(torch.tensor(pictures[-1:]))
    assert norm.weight[channel].item() / faint >= 4
    assert torch.allclose(after.logits, before.logits, atol=1e-3)
    assert torch.allclose(after.codes, before.codes, atol=1e-3)


@pytest.mark.parametrize("source", ["bundled", "fresh"])
def test_int8_finds_the_boxes_that_float32_does(source, pictures, tmp_path):
    model = find_model("fast")
    path = model.onnx("int8") if source == "bundled" else tmp_path / "int8.onnx"
    if source == "fresh":
        export_int8(load_network(model), path, pictures)
    exact, quick = (OnnxRunner(each, 1, 1)(pictures, 0) for each in (model.onnx("float32"), path))
    is_shown = exact[:, 9:].max(1) > 0.3
    assert is_shown.sum() > 50
    assert np.abs(quick[is_shown, 9:].max(1) - exact[is_shown, 9:].max(1)).mean() < 0.03
    assert rotated_iou(quick[is_shown, 3:8], exact[is_shown, 3:8]).mean() > 0.92


@pytest.mark.parametrize("job", ["detecting", "quantising"])
def test_telemetry_is_off_before_any_graph_is_opened(job, pictures, tmp_path, monkeypatch):
    calls = Mock()
    calls.open.side_effect = InterruptedError
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", calls.opt_out)
    monkeypatch.setattr(onnxruntime, "InferenceSession", calls.open)
    model = find_model("fast")
    with pytest.raises(InterruptedError):
        if job == "detecting":
            OnnxRunner(model.onnx("int8"), 1, 1)
        else:
            export_int8(load_network(model), tmp_path / "int8.onnx", pictures[:1])
    assert [name for name, *_ in calls.mock_calls] == ["opt_out", "open"]
