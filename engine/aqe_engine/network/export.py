"""The ONNX form of a network, decoding included."""

import copy
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import fold_batch_norm
from aqe_engine.staging import staged


class _Candidates(nn.Module):
    def __init__(self, network: Detector) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, min_score: Tensor) -> Tensor:
        return self.network.select(self.network(pixels), min_score).packed()


def export_onnx(network: Detector, path: Path) -> None:
    """Write a float32 graph from uint8 `pixels` and `min_score` to the `candidates` of `Detector.select`."""
    graph = _Candidates(copy.deepcopy(network)).cpu().float().eval()
    fold_batch_norm(graph)
    with staged(path) as stand_in, warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a second where the compiling one takes many, and stores no source paths.
        torch.onnx.export(
            graph,
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8), torch.tensor(0.0)),
            stand_in,
            input_names=["pixels", "min_score"],
            output_names=["candidates"],
            dynamic_axes={"pixels": {0: "images", 1: "height", 2: "width"}, "candidates": {0: "rows"}},
            opset_version=18,
            dynamo=False,
        )
