"""The int8 network stays close to the float one."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from aqe_engine.backends.onnx_backend import OnnxBackend, open_session
from aqe_engine.errors import AqeError
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.catalogue import find_model
from aqe_engine.network.detector import Selection
from aqe_engine.network.export import export_onnx
from aqe_engine.network.weights import load_network
from aqe_training.quantisation.graph import export_int8
from aqe_training.quantisation.inheritance import Inheritance
from aqe_training.quantisation.weights import LEVELS, equalise, input_moments, rounded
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
    ours = rounded(conv.weight, input_moments(conv, features))
    nearest = (conv.weight / step).round() * step
    assert torch.allclose(ours / step, (ours / step).round(), atol=1e-3)
    assert torch.allclose(ours.abs().amax((1, 2, 3)), conv.weight.abs().amax((1, 2, 3)))
    errors = [nn.functional.conv2d(features, each - conv.weight, groups=groups).norm() for each in (ours, nearest)]
    assert errors[0] < 0.6 * errors[1]


@torch.no_grad()
def test_equalising_lifts_a_faint_channel_and_changes_no_output(pictures):
    network = load_network(find_model("fast"))
    block = network.backbone.blocks[2][1]
    norm = block.pw_exp.bn
    channel = block.pw_exp.bn.weight.abs().argmax()
    norm.weight[channel] /= 64
    norm.bias[channel] /= 64
    faint = norm.weight[channel].item()
    before = network(torch.tensor(pictures[-1:]))
    equalise(network, pictures)
    after = network(torch.tensor(pictures[-1:]))
    assert norm.weight[channel].item() / faint >= 4
    assert torch.allclose(after.logits, before.logits, atol=1e-3)
    assert torch.allclose(after.codes, before.codes, atol=1e-3)


@pytest.fixture(scope="module")
def float32(tmp_path_factory):
    path = tmp_path_factory.mktemp("graphs") / "float32.onnx"
    export_onnx(load_network(find_model("fast")), path)
    return path


@pytest.fixture(scope="module")
def fresh(float32, pictures):
    path = float32.with_name("int8.onnx")
    export_int8(load_network(find_model("fast")), float32, path, pictures)
    return path


def select(path, pictures):
    (packed,) = open_session(path).run(None, {"pixels": pictures, "min_score": np.array(0, np.float32)})
    return Selection(*np.split(packed, [1, 3, 8, 9], axis=1))


def optimised_operators(path, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    open_session(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.mark.parametrize("source", ["bundled", "fresh"])
def test_int8_finds_the_boxes_that_float32_does(source, fresh, pictures):
    model = find_model("fast")
    exact = select(model.onnx("float32"), pictures)
    quick = select(model.onnx("int8") if source == "bundled" else fresh, pictures)
    is_shown = exact.scores.max(1) > 0.3
    assert is_shown.sum() > 50
    assert np.abs(quick.scores.max(1) - exact.scores.max(1))[is_shown].mean() < 0.03
    assert rotated_iou(quick.box[is_shown], exact.box[is_shown]).mean() > 0.92


def test_int8_never_goes_back_to_floats_before_the_projections(fresh, tmp_path):
    operators = optimised_operators(fresh, tmp_path)
    assert operators["QLinearConv"] > 0
    assert operators["Conv"] == operators["QuantizeLinear"] == 0
    assert operators["DequantizeLinear"] == operators["MatMul"]


def test_a_child_takes_a_retrained_branch_afresh_and_all_else_from_its_parent():
    inheritance = Inheritance(find_model("fast"), ["corrected", "added0"])
    original = "network.neck.lateral.0.conv.weight"
    corrected = "network.branches.corrected.neck.lateral.0.conv.weight"
    added = "network.branches.added0.neck.lateral.0.conv.weight"
    assert inheritance.weight_of(original).shape == load_network(find_model("fast")).neck.lateral[0].conv.weight.shape
    assert inheritance.weight_of(corrected) is inheritance.weight_of(added) is inheritance.range_of(added) is None
    assert inheritance.range_of(corrected) == inheritance.range_of(original)
    with pytest.raises(AqeError, match="does not fit its model"):
        inheritance.range_of(added.replace("added0", "added1"))


@pytest.mark.parametrize("job", ["detecting", "quantising"])
def test_telemetry_is_off_before_any_graph_is_opened(job, float32, pictures, tmp_path, monkeypatch):
    calls = Mock()
    calls.open.side_effect = InterruptedError
    monkeypatch.setattr(onnxruntime, "disable_telemetry_events", calls.opt_out)
    monkeypatch.setattr(onnxruntime, "InferenceSession", calls.open)
    model = find_model("fast")
    with pytest.raises(InterruptedError):
        if job == "detecting":
            OnnxBackend(model.onnx("int8"), 1, 1)
        else:
            export_int8(load_network(model), float32, tmp_path / "int8.onnx", pictures[:1])
    assert [name for name, *_ in calls.mock_calls] == ["opt_out", "open"]
