"""The default network: a timm backbone, a two-way feature pyramid, and a head that predicts one box in every cell."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.models.card import Architecture
from aqe_engine.network.backbone import create_backbone
from aqe_engine.network.codes import Code
from aqe_engine.network.detector import PRIOR_LOGIT, Detector, Prediction, cell_references

STRIDES = (8, 16, 32)


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(outputs), act=nn.ReLU(inplace=True)))


class Block(nn.Sequential):
    def __init__(self, width: int, units: int) -> None:
        super().__init__(*(conv_bn_relu(width, width, 3) for _ in range(units)))

    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class Neck(nn.Module):
    """Passes context down from the coarsest level, then detail back up."""

    def __init__(self, inputs: Sequence[int], widths: Sequence[int], units: Sequence[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(map(conv_bn_relu, inputs, widths))
        self.context = conv_bn_relu(4 * widths[2], widths[2])
        self.up = nn.ModuleList(conv_bn_relu(widths[i + 1], widths[i]) for i in range(2))
        self.top_down = nn.ModuleList(map(Block, widths, units))
        self.down = nn.ModuleList(conv_bn_relu(widths[i], widths[i + 1], 3, 2) for i in range(2))
        self.bottom_up = nn.ModuleList(map(Block, widths[1:], units[1:]))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, features, strict=True)]
        pools = [levels[2]]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        levels[2] = self.top_down[2](self.context(torch.cat(pools, 1)))
        for i in (1, 0):
            levels[i] = self.top_down[i](levels[i] + F.interpolate(self.up[i](levels[i + 1]), scale_factor=2.0))
        for i in (0, 1):
            levels[i + 1] = self.bottom_up[i](levels[i + 1] + self.down[i](levels[i]))
        return levels


class Projection(nn.Conv2d):
    """A 1x1 convolution that gives (N, cells, outputs). As a matrix product, it stays in float in an int8 model."""

    def __init__(self, inputs: int, outputs: int, bias: float = 0.0) -> None:
        super().__init__(inputs, outputs, 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.full([outputs], bias))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features.permute(0, 2, 3, 1).flatten(1, 2), self.weight.flatten(1), self.bias)


class Head(nn.Module):
    def __init__(self, width: int, class_kernel: int, classes: int, code_width: int) -> None:
        super().__init__()
        self.class_tower = conv_bn_relu(width, width, class_kernel)
        self.classes = Projection(width, classes, PRIOR_LOGIT)
        self.box_tower = conv_bn_relu(width, width, 3)
        self.box = Projection(width, code_width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.classes(self.class_tower(features)), self.box(self.box_tower(features))


def predict(heads: nn.ModuleList, levels: Sequence[Tensor]) -> Prediction:
    """Run a head on each level; the rows go level by level, and row by row within each."""
    logits, codes = zip(*(head(level) for head, level in zip(heads, levels, strict=True)), strict=True)
    references = torch.cat(list(map(cell_references, levels, STRIDES)))
    return Prediction(torch.cat(logits, 1), torch.cat(codes, 1), references.expand(levels[0].shape[0], -1, -1))


class DenseDetector(Detector):
    code: Code

    def __init__(self, architecture: Architecture, classes: int, code: Code, *, imagenet: bool = False) -> None:
        super().__init__()
        self.code = code
        self.backbone, inputs = create_backbone(architecture.backbone, STRIDES, imagenet)
        self.neck = Neck(inputs, architecture.widths, architecture.units)
        self.heads = nn.ModuleList(Head(w, architecture.class_kernel, classes, code.width) for w in architecture.widths)

    def forward(self, pixels: Tensor) -> Prediction:
        return predict(self.heads, self.neck(self.backbone(self.normalise(pixels))))
