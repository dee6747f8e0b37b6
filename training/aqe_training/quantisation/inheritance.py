"""What a retrained network takes from its parent's int8 graph, so that the classes not retrained stay as they were."""

from collections.abc import Collection

import onnx
import safetensors
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.folder import Model
from aqe_engine.network.branched import CORRECTED

PREFIX = "network."
"""What a graph puts before a weight's key."""

Range = dict[str, Array]
"""How a tensor is quantised, in the terms of ONNX Runtime's quantiser."""

_JOINING = {"Add", "Concat"}
_RANGE_KEEPING = {"Relu", "MaxPool", "Resize", "Transpose", "Reshape", "QuantizeLinear", "DequantizeLinear"}


def origins(graph: onnx.GraphProto) -> dict[str, str]:
    """Return the origin of each tensor from the first convolution to the last ones, such as `Add(a.weight, b.weight)`.

    Tensors that share an int8 range share an origin, which is the same in a float32 graph and in an int8 one.
    """
    weights = _weight_nodes(graph)
    found: dict[str, str] = {}
    for node in graph.node:
        if node.op_type == "Conv":
            found[node.output[0]] = _key(weights[node.input[1]]) if node.input[1] in weights else node.input[1]
        elif node.op_type in _JOINING and all(name in found for name in node.input):
            found[node.output[0]] = f"{node.op_type}({', '.join(found[name] for name in node.input)})"
        elif node.op_type in _RANGE_KEEPING and node.input[0] in found:
            # After a tower's ReLU comes a projection, which is in float.
            is_projection = node.op_type == "Transpose" and "_tower." in found[node.input[0]]
            if not is_projection:
                found[node.output[0]] = found[node.input[0]]
    return found


class Inheritance:
    """The weights and ranges in a `parent`'s int8 file, for a child in which only the branches `retrained` differ.

    Whatever else the child has, the parent must have too. Fitting it afresh would quietly change the old classes.
    """

    def __init__(self, parent: Model, retrained: Collection[str]) -> None:
        self._parent = parent.onnx("int8")
        self._retrained = [f"{PREFIX}branches.{name}." for name in retrained]
        try:
            graph = onnx.load(self._parent).graph
        except DecodeError as error:
            raise self._mismatch() from error
        values = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        tensors = origins(graph)
        self._weights = {
            _key(node): values[node.input[0]] * values[node.input[1]].reshape(-1, 1, 1, 1)
            for node in _weight_nodes(graph).values()
        }
        self._ranges = {
            tensors[node.input[0]]: {"scale": values[node.input[1]], "zero_point": values[node.input[2]]}
            for node in graph.node
            if node.op_type == "QuantizeLinear" and node.input[0] in tensors
        }
        # Checked now, so that a damaged file is refused before any training.
        with safetensors.safe_open(parent.weights, "np") as file:
            keys = [PREFIX + key for key in file.keys() if key.endswith("conv.weight")]  # noqa: SIM118
        for key in keys:
            self._look_up(self._weights, key)
            self._look_up(self._ranges, key)

    def weight_of(self, key: str) -> Array | None:
        """Return a convolution's weight on its int8 levels, or None if it was retrained."""
        return None if self._is_retrained(key) else self._look_up(self._weights, key)

    def range_of(self, origin: str) -> Range | None:
        """Return the range of the tensors of an origin, or None if it has to be measured."""
        if self._is_retrained(origin):
            # The corrected branch stays near the original and meets all that it does, so it needs the same ranges.
            origin = origin.replace(f"{PREFIX}branches.{CORRECTED}.", PREFIX)
        return None if self._is_retrained(origin) else self._look_up(self._ranges, origin)

    def _is_retrained(self, origin: str) -> bool:
        return any(branch in origin for branch in self._retrained)

    def _look_up[Value](self, stored: dict[str, Value], key: str) -> Value:
        if key not in stored:
            raise self._mismatch()
        return stored[key]

    def _mismatch(self) -> AqeError:
        return AqeError(
            f"{self._parent} is damaged or does not fit its model, so the old classes could not be kept as they are. "
            "Copy the model again, or delete that file to go on in float32."
        )


def _weight_nodes(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Return the nodes that dequantise convolutions' weights, by their outputs."""
    weights = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    return {
        node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear" and node.output[0] in weights
    }


def _key(weight_node: onnx.NodeProto) -> str:
    return weight_node.input[0].removesuffix("_quantized")
