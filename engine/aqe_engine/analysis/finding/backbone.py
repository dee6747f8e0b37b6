"""The feature maps of `fast`'s backbone, from its int8 graph.

A plain install has no `onnx` package, so the graph is cut short by editing its protobuf messages directly.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnxruntime

from aqe_engine.backends.onnx_backend import open_session
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.catalogue import find_model

STRIDE = 4
"""That of the finest map. Its cell i is centred on pixel `STRIDE * i`."""

# Exporters name tensors as they please, so each map is known by the weight of a convolution that reads it.
_READERS = (
    "network.neck.lateral.1.conv.weight",
    "network.neck.lateral.0.conv.weight",
    "network.backbone.blocks.1.0.conv.weight",
)
_FATAL_ONLY = 4
# The numbers of fields in onnx.proto.
_MODEL_GRAPH = 7
_GRAPH_NODE = 1
_GRAPH_INITIALIZER = 5
_GRAPH_INPUT = 11
_GRAPH_OUTPUT = 12
_NODE_INPUT = 1
_NODE_OUTPUT = 2
_NODE_OPERATOR = 4
_VALUE_NAME = 1
# Protobuf's wire types.
_VARINT = 0
_BYTES = 2
_FIXED_SIZES = {1: 8, 5: 4}


class Backbone:
    """Any number of threads may call it at once."""

    def __init__(self) -> None:
        model = find_model("fast")
        path = model.onnx("int8")
        model.check_digest(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False
        options.log_severity_level = _FATAL_ONLY
        self._session = open_session(_cut_short(path.read_bytes()), options)

    def __call__(self, pixels: Array) -> list[Array]:
        """Return (channels, rows, columns) bytes at strides 16, 8 and 4. A picture's sides are multiples of 16."""
        return [batch[0] for batch in self._session.run(None, {"pixels": pixels[None]})]


class _Field(NamedTuple):
    number: int
    value: bytes
    encoded: bytes


class _Node(NamedTuple):
    operator: bytes
    inputs: list[bytes]
    outputs: list[bytes]
    encoded: bytes


def _cut_short(model: bytes) -> bytes:
    """Return a model whose outputs are the quantised maps, without the nodes that follow them."""
    (graph,) = _values(model, _MODEL_GRAPH)
    fields = list(_fields(graph))
    nodes = [_node(field) for field in fields if field.number == _GRAPH_NODE]
    outputs = [_quantised_input(nodes, weight.encode()) for weight in _READERS]
    sources = {name: node.inputs for node in nodes for name in node.outputs}
    needed: set[bytes] = set()
    new = set(outputs)
    while new:
        needed |= new
        new = {source for name in new for source in sources.get(name, ())} - needed
    kept = [node.encoded for node in nodes if needed.intersection(node.outputs)]
    for field in fields:
        is_needed_input = field.number == _GRAPH_INPUT and _values(field.value, _VALUE_NAME)[0] in needed
        if is_needed_input or field.number == _GRAPH_INITIALIZER:
            kept.append(field.encoded)
    kept += [_encoded(_GRAPH_OUTPUT, _encoded(_VALUE_NAME, name)) for name in outputs]
    rest = [field.encoded for field in _fields(model) if field.number != _MODEL_GRAPH]
    return b"".join([*rest, _encoded(_MODEL_GRAPH, b"".join(kept))])


def _quantised_input(nodes: list[_Node], weight: bytes) -> bytes:
    quantised = {node.outputs[0]: node.inputs[0] for node in nodes if node.operator == b"DequantizeLinear"}
    convolutions = (node for node in nodes if node.operator == b"Conv")
    (reader,) = (node for node in convolutions if quantised.get(node.inputs[1], b"").startswith(weight))
    return quantised[reader.inputs[0]]


def _node(field: _Field) -> _Node:
    (operator,) = _values(field.value, _NODE_OPERATOR)
    return _Node(operator, _values(field.value, _NODE_INPUT), _values(field.value, _NODE_OUTPUT), field.encoded)


def _values(message: bytes, number: int) -> list[bytes]:
    return [field.value for field in _fields(message) if field.number == number]


def _fields(message: bytes) -> Iterator[_Field]:
    start = 0
    while start < len(message):
        tag, first = _read_varint(message, start)
        number, wire_type = divmod(tag, 8)
        if wire_type == _BYTES:
            size, first = _read_varint(message, first)
            end = first + size
        elif wire_type == _VARINT:
            _, end = _read_varint(message, first)
        else:
            end = first + _FIXED_SIZES[wire_type]
        yield _Field(number, message[first:end], message[start:end])
        start = end


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    """Return a number, and where it ends."""
    value = 0
    end = start
    while True:
        has_more, digit = divmod(message[end], 128)
        value += digit << 7 * (end - start)
        end += 1
        if not has_more:
            return value, end


def _encoded(number: int, value: bytes) -> bytes:
    return _varint(8 * number + _BYTES) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    rest, digit = divmod(value, 128)
    return bytes([digit + 128]) + _varint(rest) if rest else bytes([digit])
