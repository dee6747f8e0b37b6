"""A backbone with a feature pyramid, and the upright anchors on its levels."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock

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
        size, stretch = (index // 3).float() / self.sizes, (index % 3 - 1).float() / 2
        sides = _ANCHOR_CELLS * 2 ** torch.stack([size + stretch, size - stretch], 1)
        cells = (cell_references(level, stride)[:, None] for level, stride in zip(levels, self.strides, strict=True))
        return [torch.cat([c[..., :2].expand(-1, self.a_cell, -1), c[..., 2:] * sides], 2).flatten(0, 1) for c in cells]

    def rows_of(self, outputs: Tensor) -> Tensor:
        """Take a head's (N, K * anchors, H, W) to (N, cells * anchors, K). Each of the K owns a run of channels."""
        count, channels = outputs.shape[:2]
        by_cell = outputs.permute(0, 2, 3, 1).reshape(count, -1, channels // self.a_cell, self.a_cell)
        return by_cell.transpose(2, 3).flatten(1, 2)


def scale_of(boxes: Tensor) -> Tensor:
    """Return (..., 1): the side of a square of each box's area."""
    return (boxes[..., 2:3] * boxes[..., 3:4]).sqrt()


def upright_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the IoU of upright boxes, which broadcast."""

    def shared(axis: int) -> Tensor:
        sides = a[..., 2 + axis], b[..., 2 + axis]
        reach = sides[0] / 2 + sides[1] / 2 - (a[..., axis] - b[..., axis]).abs()
        return torch.minimum(reach, torch.minimum(*sides)).clamp(min=0)

    area = shared(0) * shared(1)
    return area / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - area)
