"""From a model's float32 ONNX graph to its int8 one.

Convolutions, and what lies between them, are in int8. The last projections and the decoding stay in float, because
256 levels are too few for a box.

Exporters name tensors as they please, so nothing here reads those names. A convolution is known by its weight's key in
`weights.safetensors`, and any other tensor by its *origin*: how it is computed from convolutions.
"""

import copy
import logging
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.backends.onnx_backend import open_session
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.card import Architecture
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.weights import fold_batch_norm
from aqe_engine.staging import staged
from aqe_training.quantisation.inheritance import PREFIX, Inheritance, Range, origins
from aqe_training.quantisation.weights import LEVELS, round_convolutions

_BACKBONE_HEADROOM = 1.2
_HEADROOM = 2.5
_STEM = f"{PREFIX}backbone.conv_stem"
_STEM_INPUT = "stem_floats"
# The first convolution and ReLU on raw bytes, padded with grey, and with four pixels taken as one. ONNX Runtime's fast
# kernels need a multiple of four channels; on three, this one layer takes a third of the time.
_WIDE_STEM = f"""
stem (uint8[] pixels) => (float[] stem_output)
<int64[3] stem_as_rows = {{0, 0, -1}}, int64[6] stem_margins = {{0, 1, 3, 0, 0, 9}}, uint8 stem_grey = {{116}},
 int64[4] stem_as_groups = {{0, 0, -1, 12}}>
{{
    stem_rows = Reshape(pixels, stem_as_rows)
    stem_padded = Pad(stem_rows, stem_margins, stem_grey)
    stem_groups = Reshape(stem_padded, stem_as_groups)
    stem_bytes = Transpose<perm = [0, 3, 1, 2]>(stem_groups)
    {_STEM_INPUT} = Cast<to = 1>(stem_bytes)
    stem_sums = Conv<strides = [2, 1]>({_STEM_INPUT}, "{_STEM}.weight", "{_STEM}.bias")
    stem_pairs = Relu(stem_sums)
    stem_pairs_last = Transpose<perm = [0, 2, 3, 1]>(stem_pairs)
    stem_cells = Reshape(stem_pairs_last, stem_as_cells)
    stem_output = Transpose<perm = [0, 3, 1, 2]>(stem_cells)
}}
"""


def can_quantise(architecture: Architecture) -> bool:
    """The method is made for, and measured on, the family of `fast`. Other networks run in float32."""
    return architecture.host == "dense" and architecture.backbone.startswith("mobilenetv4_conv")


def export_int8(
    network: DenseDetector, float32: Path, path: Path, pictures: Array, inheritance: Inheritance | None = None
) -> None:
    """Write the int8 form of `float32`, the network's graph, fitted to (N, H, W, 3) `pictures` like those it will see.

    A retrained network needs its `inheritance`, since the new pictures show none of what its parent knows.
    """
    model = onnx.load(float32)
    network = copy.deepcopy(network).cpu().float().eval()
    fold_batch_norm(network)
    _set_weights(model.graph, _rounded_weights(network, pictures, inheritance))
    _widen_stem(model.graph, network)

    tensors = origins(model.graph)
    nodes = [node for node in model.graph.node if node.output[0] in tensors]
    for node in nodes:
        node.name = node.output[0]
    ranges = {name: inheritance.range_of(origin) if inheritance else None for name, origin in tensors.items()}
    ranges |= _measured_ranges(model, [name for name, known in ranges.items() if not known], pictures)
    ranges[_STEM_INPUT] = {"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}

    with staged(path) as stand_in:
        logging.disable(logging.WARNING)  # advice to pre-process, which the folding has done
        try:
            quantization.quantize_static(
                model,
                stand_in,
                _OnePicture(pictures[0]),
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
                extra_options={"TensorQuantOverrides": {name: [each] for name, each in ranges.items()}},
            )
        finally:
            logging.disable(logging.NOTSET)
        onnx.save(_fed_with_bytes(onnx.load(stand_in)), stand_in)


def _rounded_weights(network: DenseDetector, pictures: Array, inheritance: Inheritance | None) -> dict[str, Array]:
    """Put the weights of a folded network's convolutions, all but the stem, on their int8 levels, and return them."""
    convolutions = {
        f"{PREFIX}{name}.weight": module
        for name, module in network.named_modules()
        if type(module) is nn.Conv2d and module is not network.backbone.conv_stem
    }
    fresh = []
    for key, conv in convolutions.items():
        if inheritance and (weight := inheritance.weight_of(key)) is not None:
            conv.weight.data = torch.tensor(weight)
        else:
            fresh.append(conv)
    round_convolutions(network, fresh, pictures)
    return {key: conv.weight.detach().numpy() for key, conv in convolutions.items()}


def _set_weights(graph: onnx.GraphProto, weights: dict[str, Array]) -> None:
    initializers = {each.name: each for each in graph.initializer}
    for key, weight in weights.items():
        initializers[key].CopyFrom(numpy_helper.from_array(weight, key))


@torch.no_grad()
def _widen_stem(graph: onnx.GraphProto, network: DenseDetector) -> None:
    """Replace the normalisation and the first convolution with `_WIDE_STEM`."""
    conv = network.backbone.get_submodule("conv_stem")
    weight = conv.get_parameter("weight") / network.std[:, None, None]
    step = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / LEVELS
    weight = (weight / step).round() * step  # first, so that the bias makes up for the rounding
    bias = conv.get_parameter("bias") - (weight * network.mean[:, None, None]).sum((1, 2, 3))
    # Two neighbouring groups of four pixels give two outputs, whose 3 x 3 kernels lie two pixels apart.
    shifted = torch.cat([F.pad(weight, (0, 5)), F.pad(weight, (2, 3))])
    constants: dict[str, Tensor] = {
        f"{_STEM}.weight": shifted.unflatten(3, (2, 4)).permute(0, 4, 1, 2, 3).flatten(1, 2),
        f"{_STEM}.bias": bias.repeat(2),
        "stem_as_cells": torch.tensor([0, 0, -1, len(bias)]),
    }

    stem = onnx.parser.parse_graph(_WIDE_STEM)
    stem.initializer.extend(numpy_helper.from_array(value.numpy(), name) for name, value in constants.items())
    first_relu = next(node for node in graph.node if node.op_type == "Relu")
    stem.node[-1].output[0] = first_relu.output[0]
    nodes = [*stem.node, *(node for node in graph.node if node is not first_relu)]
    needed = _ancestors(nodes, ["candidates"])
    initializers = {each.name: each for each in (*graph.initializer, *stem.initializer) if each.name in needed}
    nodes = [node for node in nodes if needed.intersection(node.output)]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, list(initializers.values())))


def _ancestors(nodes: Iterable[onnx.NodeProto], tensors: Collection[str]) -> set[str]:
    """Return `tensors` and all that they are computed from."""
    found = set(tensors)
    for node in reversed(list(nodes)):
        if found.intersection(node.output):
            found.update(node.input)
    return found


def _measured_ranges(model: onnx.ModelProto, tensors: list[str], pictures: Array) -> dict[str, Range]:
    """Return each tensor's range: its extremes, but not far beyond those of the median picture.

    Flat black drives some of the backbone ten times further than any imagery does, and a wide range there blurs every
    box. After the backbone it is the reverse: the rare peaks are large objects.
    """
    if not tensors:
        return {}
    probed = copy.deepcopy(model)
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    session = open_session(probed.SerializeToString())
    reach = np.array([[(-a.min(), a.max()) for a in session.run(tensors, _feed(picture))] for picture in pictures])

    laterals = [node for node in model.graph.node if node.op_type == "Conv" and "neck.lateral." in node.input[1]]
    backbone = _ancestors(model.graph.node, [node.input[0] for node in laterals])
    headroom = np.array([[_BACKBONE_HEADROOM if name in backbone else _HEADROOM] for name in tensors])
    reach = np.minimum(reach.max(0), headroom * np.median(reach, axis=0)).clip(0)
    return {
        name: {"rmin": np.array(-low, np.float32), "rmax": np.array(high, np.float32)}
        for name, (low, high) in zip(tensors, reach, strict=True)
    }


class _OnePicture(quantization.CalibrationDataReader):
    """The quantiser insists on data, though every range is given to it."""

    def __init__(self, picture: Array) -> None:
        self._feeds = iter([_feed(picture)])

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _feed(picture: Array) -> dict[str, Array]:
    return {"pixels": picture[None], "min_score": np.array(1, np.float32)}


def _fed_with_bytes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Skip the pixels' round trip from bytes to floats and back."""
    for node in model.graph.node:
        if _STEM_INPUT in (*node.input[:1], *node.output):
            node.op_type = "Identity"
            del node.input[1:]
            del node.attribute[:]
    del model.graph.value_info[:]
    return model
