"""A backbone with a feature pyramid, and the upright anchors on its levels."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock

from aqe_engine.geometry.boxes import CENTRE, H, W, X, Y
from aqe_engine.models.card import Architecture
from aqe_engine.network.backbone import create_backbone
from aqe_engine.network.detector import cell_references

_ANCHOR_CELLS = 4  # the side of the smallest square anchor


class Pyramid(nn.Module):
    """Returns a feature map at each of the backbone's `strides`, and then those of `extra`."""

    def __init__(
        self, architecture: Architecture, strides: Sequence[int], extra: ExtraFPNBlock, imagenet: bool
    ) -> None:
        super().__init__()
        self.backbone, inputs = create_backbone(architecture.backbone, strides, imagenet)
        # Without norms, timm's weights give every channel an offset larger than its signal, and heads learn slowly.
        self.fpn = FeaturePyramidNetwork(inputs, architecture.pyramid_width, extra, nn.BatchNorm2d)

    def forward(self, images: Tensor) -> list[Tensor]:
        stages = OrderedDict((str(index), stage) for index, stage in enumerate(self.backbone(images)))
        return list(self.fpn(stages).values())


class Anchors(NamedTuple):
    """Every cell has a tall, a square and a wide anchor in each of `sizes` sizes, which share out an octave."""

    strides: tuple[int, ...]
    sizes: int

    @property
    def a_cell(self) -> int:
        return 3 * self.sizes

    def on(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Return each level's (cells * anchors, 4), in the order of `rows_of`."""
        index = torch.arange(self.a_cell, device=levels[0].device)
        size = (index // 3).float() / self.sizes
        stretch = (index % 3 - 1).float() / 2
        sides = _ANCHOR_CELLS * 2 ** torch.stack([size + stretch, size - stretch], 1)
        anchors = []
        for level, stride in zip(levels, self.strides, strict=True):
            centres = cell_references(level, stride)[:, None, CENTRE].expand(-1, self.a_cell, -1)
            anchors.append(torch.cat([centres, stride * sides.expand_as(centres)], 2).flatten(0, 1))
        return anchors

    def rows_of(self, outputs: Tensor) -> Tensor:
        """Take a head's (N, K * anchors, H, W) to (N, cells * anchors, K). Each of the K owns a run of channels."""
        count, channels = outputs.shape[:2]
        by_cell = outputs.permute(0, 2, 3, 1).reshape(count, -1, channels // self.a_cell, self.a_cell)
        return by_cell.transpose(2, 3).flatten(1, 2)


def scale_of(boxes: Tensor) -> Tensor:
    """Return (..., 1): the side of a square of each box's area."""
    return (boxes[..., W] * boxes[..., H]).sqrt()[..., None]


def upright_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU of upright boxes, which broadcast."""

    def overlap(centre: int, side: int) -> Tensor:
        reach = a[..., side] / 2 + b[..., side] / 2 - (a[..., centre] - b[..., centre]).abs()
        return torch.minimum(reach, torch.minimum(a[..., side], b[..., side])).clamp(min=0)

    area = overlap(X, W) * overlap(Y, H)
    return area / (a[..., W] * a[..., H] + b[..., W] * b[..., H] - area)
