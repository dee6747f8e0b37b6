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
    module = _Candidates(copy.deepcopy(network)).cpu().float().eval()
    fold_batch_norm(module)
    module.requires_grad_(False)
    # The exporter takes a size of 1 for a constant, so the example has two images and two cells at the coarsest stride.
    example = torch.zeros(2, 256, 384, 3, dtype=torch.uint8), torch.tensor(0.0)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            example,
            input_names=["pixels", "min_score"],
            output_names=["candidates"],
            dynamic_shapes=({0: "images", 1: "height", 2: "width"}, None),
            opset_version=18,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("The exporter gave no graph.")
    ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with the paths of this computer
    with staged(path) as stand_in:
        program.save(stand_in, external_data=False)
