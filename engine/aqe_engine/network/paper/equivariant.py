"""ReDet's backbone and pyramid, whose features turn with the picture.

Every feature is computed by one filter at eight orientations, an eighth of a turn apart. A map holds all the features
of its first orientation, then all those of its second, and so on. Turning the picture turns each map and moves its
orientations round: exactly for a quarter turn, and as nearly as square pixels allow for an eighth. So that it is exact
on sides that are multiples of 32, every step down in resolution is centred between pixels.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Architecture

ORIENTATIONS = 8
_STEM_WIDTH = 64
_RING_SPREAD_PX = 0.45  # at which a 3 x 3 filter answers most nearly alike upright and diagonal


class _Layout(NamedTuple):
    depths: tuple[int, ...]
    widths: tuple[int, ...]
    is_bottleneck: bool = False


_BACKBONES = {
    "reresnet10": _Layout((1, 1, 1, 1), (64, 96, 128, 192)),
    "reresnet18": _Layout((2, 2, 2, 2), (64, 128, 256, 512)),
    "reresnet50": _Layout((3, 4, 6, 3), (256, 512, 1024, 2048), is_bottleneck=True),
}


def filter_basis(kernel: int) -> Tensor:
    """Return (orientations, B, kernel, kernel): waves round blurred rings, each drawn at every orientation.

    A ring carries no more waves than its pixels can show at any angle.
    """
    offsets = torch.arange(kernel, dtype=torch.float64) - (kernel - 1) / 2
    y, x = torch.meshgrid(offsets, offsets, indexing="ij")
    radius = x.hypot(y)
    turns = torch.arange(ORIENTATIONS, dtype=torch.float64) * 2 * math.pi / ORIENTATIONS
    bearing = y.atan2(x) - turns[:, None, None]
    filters = []
    for ring_px in offsets[offsets >= 0].tolist():
        ring = torch.exp(-0.5 * ((radius - ring_px) / _RING_SPREAD_PX) ** 2)
        filters.append(ring.expand_as(bearing))
        for waves in range(1, int(2 * ring_px) + 1):
            filters += [ring * (radius > 0) * wave(waves * bearing) for wave in (torch.cos, torch.sin)]
    basis = torch.stack(filters, 1)
    return (basis / basis.square().sum((2, 3), keepdim=True).mean(0).sqrt()).float()


class GroupConvolution(nn.Module):
    """A convolution whose filters are shared between orientations. Widths count channels; 3 inputs are a picture."""

    basis: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.padding = (kernel - stride) // 2
        self.register_buffer("basis", filter_basis(kernel), persistent=False)
        orientations = 1 if inputs == 3 else ORIENTATIONS
        terms = self.basis.shape[1]
        shape = (outputs // ORIENTATIONS, orientations, inputs // orientations, terms)
        self.weight = nn.Parameter(torch.randn(shape) * math.sqrt(2 / (inputs * terms)))

    def forward(self, features: Tensor) -> Tensor:
        weights = torch.stack([self.weight.roll(turn, 1) for turn in range(ORIENTATIONS)])
        filters = torch.einsum("tosib,tbyx->tosiyx", weights, self.basis).flatten(2, 3).flatten(0, 1)
        return F.conv2d(features, filters, stride=self.stride, padding=self.padding)


class GroupBatchNorm(nn.BatchNorm2d):
    """A batch norm that treats all the orientations of a feature alike."""

    def __init__(self, width: int) -> None:
        super().__init__(width // ORIENTATIONS)

    def forward(self, features: Tensor) -> Tensor:
        # With channels last in memory, laying the orientations side by side along each row copies nothing.
        cells = features.permute(0, 2, 3, 1)
        side_by_side = cells.reshape(*cells.shape[:2], -1, self.num_features).permute(0, 3, 1, 2)
        return super().forward(side_by_side).permute(0, 2, 3, 1).reshape(cells.shape).permute(0, 3, 1, 2)


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(GroupConvolution(inputs, outputs, kernel, stride), GroupBatchNorm(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, is_bottleneck: bool) -> None:
        super().__init__()
        if is_bottleneck:
            inner = outputs // 4
            layers = [_unit(inputs, inner, 1), nn.ReLU(), _unit(inner, inner, 3), nn.ReLU(), _unit(inner, outputs, 1)]
        else:
            layers = [_unit(inputs, outputs, 3), nn.ReLU(), _unit(outputs, outputs, 3)]
        self.branch = nn.Sequential(*layers)
        self.shortcut = nn.Identity() if inputs == outputs else _unit(inputs, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.shortcut(features) + self.branch(features))


def _stages(layout: _Layout) -> nn.ModuleList:
    """Return a ResNet as four modules, which end at strides 4, 8, 16 and 32."""
    stages = nn.ModuleList()
    entry = [_unit(3, _STEM_WIDTH, 6, stride=2), nn.MaxPool2d(2), nn.ReLU()]
    for depth, (inputs, width) in zip(layout.depths, itertools.pairwise((_STEM_WIDTH, *layout.widths)), strict=True):
        blocks = [_Residual(width if index else inputs, width, layout.is_bottleneck) for index in range(depth)]
        stages.append(nn.Sequential(*entry, *blocks))
        entry = [nn.AvgPool2d(4, 2, 1)]  # wider than its step, or aliasing would depend on the angle
    return stages


class EquivariantPyramid(nn.Module):
    """Returns a feature map at each stride from 4 to 64. Cell i of a map is centred on pixel (i + 0.5) * stride."""

    def __init__(self, architecture: Architecture, imagenet: bool) -> None:
        super().__init__()
        width = architecture.pyramid_width
        if architecture.backbone not in _BACKBONES:
            raise AqeError(f"ReDet needs a rotation-equivariant backbone. Choose one of: {', '.join(_BACKBONES)}.")
        if imagenet:
            raise AqeError("ReDet's backbones have no ImageNet weights. Set `imagenet = false` in the config.")
        if width % ORIENTATIONS:
            raise AqeError(f"ReDet has {ORIENTATIONS} orientations. Make `pyramid_width` a multiple of that.")
        layout = _BACKBONES[architecture.backbone]
        self.backbone = _stages(layout)
        self.lateral = nn.ModuleList(_unit(inputs, width, 1) for inputs in layout.widths)
        self.smoothing = nn.ModuleList(_unit(width, width, 3) for _ in layout.widths)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = images
        levels = []
        for stage, lateral in zip(self.backbone, self.lateral, strict=True):
            features = stage(features)
            levels.append(lateral(features))
        for index in reversed(range(len(levels) - 1)):
            levels[index] = levels[index] + F.interpolate(levels[index + 1], scale_factor=2.0, mode="bilinear")
        levels = [smoothing(level) for smoothing, level in zip(self.smoothing, levels, strict=True)]
        return [*levels, F.max_pool2d(levels[-1], 2, ceil_mode=True)]


def align_orientations(pooled: Tensor, angle_rad: Tensor) -> Tensor:
    """Renumber the orientations of (N, R, C, ...) features to start at (N, R) angles, blending the nearest two."""
    index = torch.arange(ORIENTATIONS, device=pooled.device)
    wanted = index[:, None] + angle_rad[..., None, None] * ORIENTATIONS / (2 * math.pi)
    distance = (index - wanted + ORIENTATIONS / 2) % ORIENTATIONS - ORIENTATIONS / 2
    shares = (1 - distance.abs()).clamp(min=0)
    return (shares @ pooled.reshape(*shares.shape[:3], -1)).reshape(pooled.shape)
