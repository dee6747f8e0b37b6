"""The ONNX form of a network, decoding included."""

import copy
import logging
import warnings
from pathlib import Path

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import fold_batch_norm
from aqe_engine.staging import staged

logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # its advice is for whoever writes the network


class _Candidates(nn.Module):
    def __init__(self, network: Detector) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor, min_score: Tensor) -> Tensor:
        return self.network.select(self.network(pixels), min_score).packed()


def export_onnx(network: Detector, path: Path) -> None:
    """Write a float32 graph from uint8 `pixels` and `min_score` to the `candidates` of `Detector.select`."""
    # The exporter takes a size of 1 for a constant, so the example has two images and two cells at the coarsest stride.
    example = {"pixels": torch.zeros(2, 256, 384, 3, dtype=torch.uint8), "min_score": torch.tensor(0.0)}
    free_axes = {0: "images", 1: "height", 2: "width"}, None
    export_graph(_Candidates(copy.deepcopy(network)), example, "candidates", free_axes, path)


def export_graph(
    module: nn.Module, example: dict[str, Tensor], output: str, free_axes: tuple[dict[int, str] | None, ...], path: Path
) -> None:
    """Write a module, which is made fit for inference in place, as a float32 graph with inputs like the `example`."""
    fold_batch_norm(module.cpu().float().eval())
    module.requires_grad_(False)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(example.values()),
            input_names=list(example),
            output_names=[output],
            dynamic_shapes=free_axes,
            opset_version=18,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("The exporter gave no graph.")
    ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with the paths of this computer
    with staged(path) as stand_in:
        program.save(stand_in, external_data=False)
