"""Making `resources/appearance.onnx`, the graph from an object's chip to the features that a review learns from.

python -m aqe_training.output.appearance resources/appearance.onnx
"""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from aqe_engine.analysis.appearance import FRAMING
from aqe_engine.models.catalogue import find_model
from aqe_engine.network.export import export_graph
from aqe_engine.network.weights import load_network


class Appearance(nn.Module):
    """The backbone of `fast` up to stride 16, averaged over the object and over its surroundings."""

    def __init__(self) -> None:
        super().__init__()
        self.detector: Any = load_network(find_model("fast"))

    def forward(self, pixels: Tensor) -> Tensor:
        backbone = self.detector.backbone
        stem = backbone.act1(backbone.bn1(backbone.conv_stem(self.detector.normalise(pixels))))
        fine = backbone.blocks[:2](stem)
        coarse = backbone.blocks[2](fine)
        parts = fine[..., 3:5, 2:6], fine, coarse[..., 1:3, 1:3], coarse
        return torch.cat([part.mean((2, 3)) for part in parts], 1)


if __name__ == "__main__":
    example = {"pixels": torch.zeros(2, FRAMING.chip_px, FRAMING.chip_px, 3, dtype=torch.uint8)}
    export_graph(Appearance(), example, "features", ({0: "chips"},), Path(sys.argv[1]))
