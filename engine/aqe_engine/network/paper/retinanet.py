"""RetinaNet: one head, shared by five levels, that predicts a box from each of nine anchors a cell."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from aqe_engine.geometry.boxes import CENTRE
from aqe_engine.models.card import Architecture
from aqe_engine.network.codes import Code
from aqe_engine.network.detector import PRIOR_LOGIT, Detector, Prediction
from aqe_engine.network.paper.pyramid import Anchors, Pyramid, scale_of

_TOWER_DEPTH = 4


class RetinaNet(Detector):
    code: Code
    anchors = Anchors((8, 16, 32, 64, 128), sizes=3)

    def __init__(self, architecture: Architecture, classes: int, code: Code, *, imagenet: bool = False) -> None:
        super().__init__()
        self.code = code
        width = architecture.pyramid_width
        self.pyramid = Pyramid(architecture, (8, 16, 32), LastLevelP6P7(width, width), imagenet)
        self.class_tower = _tower(width)
        self.box_tower = _tower(width)
        self.classes = _convolution(width, classes * self.anchors.a_cell, PRIOR_LOGIT)
        self.box = _convolution(width, code.width * self.anchors.a_cell)

    def forward(self, pixels: Tensor) -> Prediction:
        return self.predict(self.pyramid(self.normalise(pixels)))

    def predict(self, levels: Sequence[Tensor]) -> Prediction:
        logits = torch.cat([self.anchors.rows_of(self.classes(self.class_tower(level))) for level in levels], 1)
        codes = torch.cat([self.anchors.rows_of(self.box(self.box_tower(level))) for level in levels], 1)
        anchors = torch.cat(self.anchors.on(levels))
        references = torch.cat([anchors[:, CENTRE], scale_of(anchors)], 1)
        return Prediction(logits, codes, references.expand(logits.shape[0], -1, -1))


def _tower(width: int) -> nn.Sequential:
    layers = [layer for _ in range(_TOWER_DEPTH) for layer in (_convolution(width, width), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers)


def _convolution(inputs: int, outputs: int, bias: float = 0.0) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(conv.weight, std=0.01)
    conv.bias = nn.Parameter(torch.full([outputs], bias))
    return conv
