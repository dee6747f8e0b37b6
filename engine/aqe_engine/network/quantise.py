"""The int8 form of a network's ONNX graph, which is what a CPU runs by default."""

from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from aqe_engine.geometry.boxes import Array
from aqe_engine.staging import staged


class _Pictures(quantization.CalibrationDataReader):
    def __init__(self, pictures: Array) -> None:
        self._feeds = ({"pixels": each[None], "min_score": np.array(1, np.float32)} for each in pictures)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def quantise(source: Path, target: Path, pictures: Array) -> None:
    """Write `source` with its convolutions in int8, their ranges measured on (N, H, W, 3) `pictures`."""
    graph = onnx.load(source)
    trunk = [n.name for n in graph.graph.node if any(part in n.name for part in ("backbone", "neck", "tower"))]
    with staged(target) as path:
        quantization.quantize_static(
            graph,
            path,
            _Pictures(pictures),
            per_channel=True,
            reduce_range=True,
            nodes_to_quantize=trunk,
            activation_type=quantization.QuantType.QUInt8,
        )
