"""The int8 form of the dense network, which is what a CPU runs by default.

Convolutions, and what lies between them, are in int8. The last projections and the decoding stay in float, because
256 levels are too few for a box.
"""

import copy
import logging
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, cast

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.geometry.boxes import Array
from aqe_engine.models.card import Architecture
from aqe_engine.network.branched import CORRECTED
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.export import export_onnx
from aqe_engine.network.rounding import LEVELS, input_moments, rounded
from aqe_engine.network.weights import fold_batch_norm
from aqe_engine.onnx_session import open_session
from aqe_engine.staging import staged

_TRUNK = ("backbone", "neck", "tower")
_OPERATORS = {"Conv", "Relu", "Add", "MaxPool", "Resize", "Concat", "Transpose", "Reshape"}
_GREY = 116
_BACKBONE_HEADROOM, _HEADROOM = 1.2, 2.5


def can_quantise(architecture: Architecture) -> bool:
    """The method is made for, and measured on, the family of `fast`. Other networks run in float32."""
    return architecture.host == "dense" and architecture.backbone.startswith("mobilenetv4_conv")


def export_int8(
    network: DenseDetector, path: Path, pictures: Array, parent: Path | None = None, retrained: Collection[str] = ()
) -> None:
    """Write the int8 graph, fitted to (N, H, W, 3) `pictures` like those that the network will see.

    If the network only adds to a frozen parent, give the `parent`'s int8 file: what they share is then taken from it,
    and not fitted to the new pictures, which show none of what the parent knows. Name the branches `retrained`.
    """
    inherited = _inheritance(parent, retrained) if parent else {}
    with tempfile.TemporaryDirectory() as folder, staged(path) as target:
        source = Path(folder) / "rounded.onnx"
        export_onnx(_rounded_network(network, pictures, inherited), source)
        graph = onnx.load(source)
        nodes = _trunk(graph)
        overrides = _ranges(graph, [node.output[0] for node in nodes], pictures, inherited)
        overrides[nodes[0].input[0]] = [{"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}]
        logging.disable(logging.WARNING)  # advice to pre-process, which the folding has done
        try:
            quantization.quantize_static(
                source,
                target,
                _OnePicture(pictures[0]),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
                extra_options={"TensorQuantOverrides": overrides},
            )
        finally:
            logging.disable(logging.NOTSET)
        onnx.save(_fed_with_bytes(onnx.load(target), nodes[0].input[0]), target)


def _inheritance(parent: Path, retrained: Collection[str]) -> dict[str, Array]:
    """Return the parent's int8 weights and ranges by name, less those of the branches that have changed since."""
    stale = tuple(prefix for name in retrained for prefix in (f"network.branches.{name}.", f"/network/{name}/"))
    stored = onnx.load(parent).graph.initializer
    kept = {each.name: onnx.numpy_helper.to_array(each) for each in stored if not each.name.startswith(stale)}
    # The corrected branch stays near the original and meets all that it does, so it needs the original's ranges.
    return {name.replace("/network/", f"/network/{CORRECTED}/"): value for name, value in kept.items()} | kept


class _WideStem(nn.Module):
    """The first convolution and ReLU on raw bytes, with the normalisation folded in and four pixels taken as one.

    ONNX Runtime's fast kernels need a multiple of four channels; on three, this one layer takes a third of the time.
    """

    def __init__(self, conv: nn.Conv2d, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        weight = conv.weight / std[:, None, None]
        step = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / LEVELS
        weight = (weight / step).round() * step  # first, so that the bias makes up for the rounding
        self.bias = nn.Parameter((cast(Tensor, conv.bias) - (weight * mean[:, None, None]).sum((1, 2, 3))).repeat(2))
        # Two neighbouring groups of four pixels give two outputs, whose 3 x 3 kernels lie two pixels apart.
        shifted = torch.cat([F.pad(weight, (0, 5)), F.pad(weight, (2, 3))])
        self.weight = nn.Parameter(shifted.unflatten(3, (2, 4)).permute(0, 4, 1, 2, 3).flatten(1, 2))

    def forward(self, pixels: Tensor) -> Tensor:
        count, height = pixels.shape[:2]
        groups = F.pad(pixels.flatten(2), (3, 9, 1, 0), value=_GREY).reshape(count, height + 1, -1, 12)
        pairs = F.conv2d(groups.permute(0, 3, 1, 2).float(), self.weight, self.bias, (2, 1)).relu()
        return pairs.permute(0, 2, 3, 1).reshape(count, height // 2, -1, len(self.bias) // 2).permute(0, 3, 1, 2)


class _OnePicture(quantization.CalibrationDataReader):
    """The quantiser insists on data, though every range is given to it."""

    def __init__(self, picture: Array) -> None:
        self._feeds = iter([_feed(picture)])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _feed(picture: Array) -> dict[str, Array]:
    return {"pixels": picture[None], "min_score": np.array(1, np.float32)}


@torch.no_grad()
def _rounded_network(network: DenseDetector, pictures: Array, inherited: dict[str, Array]) -> DenseDetector:
    """Return a folded copy that takes raw bytes, and whose weights are already on their int8 levels."""
    network = copy.deepcopy(network).cpu().float().eval()
    fold_batch_norm(network)
    network.backbone.conv_stem = _WideStem(network.backbone.conv_stem, network.mean, network.std)  # type: ignore[arg-type]
    network.backbone.act1 = nn.Identity()
    network.normalise = lambda pixels: pixels  # type: ignore[method-assign]

    moments: dict[nn.Conv2d, Any] = {}
    for name, conv in network.named_modules(prefix="network"):
        if type(conv) is nn.Conv2d and f"{name}.weight_quantized" in inherited:
            steps = inherited[f"{name}.weight_scale"].reshape(-1, 1, 1, 1)
            conv.weight.copy_(torch.tensor(inherited[f"{name}.weight_quantized"] * steps))
        elif type(conv) is nn.Conv2d:
            moments[conv] = 0

    def gather(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        moments[conv] += input_moments(conv, inputs[0])

    hooks = [conv.register_forward_pre_hook(gather) for conv in moments]
    for picture in torch.tensor(pictures).split(1):
        network(picture)
    for hook, (conv, products) in zip(hooks, moments.items(), strict=True):
        hook.remove()
        conv.weight.copy_(rounded(conv.weight, products))
    return network


def _trunk(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the nodes to run in int8: the first convolution, and those of the trunk that descend from it."""
    first = next(node for node in graph.graph.node if node.op_type == "Conv")
    nodes, tensors = [first], {first.output[0]}
    for node in graph.graph.node:
        is_in_trunk = node.op_type == "Conv" or any(part in node.name for part in _TRUNK)
        if is_in_trunk and node.op_type in _OPERATORS and node.input[0] in tensors:
            nodes.append(node)
            tensors.add(node.output[0])
    return nodes


def _ranges(
    graph: onnx.ModelProto, tensors: list[str], pictures: Array, inherited: dict[str, Array]
) -> dict[str, list[dict[str, Array]]]:
    """Return each tensor's range: its extremes, but not far beyond those of the median picture.

    Flat black drives some of the backbone ten times further than any imagery does, and a wide range there blurs every
    box. After the backbone it is the reverse: the rare peaks are large objects.
    """
    probed = copy.deepcopy(graph)
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    session = open_session(probed.SerializeToString())
    reach = np.array([[(-a.min(), a.max()) for a in session.run(tensors, _feed(picture))] for picture in pictures])
    headroom = np.array([[_BACKBONE_HEADROOM if "backbone" in name else _HEADROOM] for name in tensors])
    reach = np.minimum(reach.max(0), headroom * np.median(reach, axis=0)).clip(0)
    return {
        name: [{key: inherited[f"{name}_{key}"] for key in ("scale", "zero_point")}]
        if f"{name}_scale" in inherited
        else [{"rmin": np.array(-low, np.float32), "rmax": np.array(high, np.float32)}]
        for name, (low, high) in zip(tensors, reach, strict=True)
    }


def _fed_with_bytes(graph: onnx.ModelProto, tensor: str) -> onnx.ModelProto:
    """Skip the pixels' round trip from bytes to the float `tensor` and back."""
    for node in graph.graph.node:
        if tensor in (*node.input[:1], *node.output):
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    del graph.graph.value_info[:]
    return graph
