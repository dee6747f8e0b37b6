"""Features of a fixed size for each of (N, R, 5) regions, from the level that suits its size."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import MultiScaleRoIAlign, box_convert

from aqe_engine.network.hosts.pyramid import scale_of

SIDE = 7
_FINEST_STRIDE = 4
_FINEST_SCALE_PX = 56  # torchvision's rule: regions under twice this come from the finest level
_CONTEXT = (1.2, 1.4)  # RoI-Transformer looks past the ends and the sides of a region


def pool_upright(levels: Sequence[Tensor], regions: Tensor) -> Tensor:
    """Return (N, R, C, 7, 7), in float32 because 16 bits cannot hold a place in a tile. Angles are not read."""
    maps = {
        str(index): level.to(torch.float32, memory_format=torch.contiguous_format) for index, level in enumerate(levels)
    }
    size_px = tuple(side * _FINEST_STRIDE for side in levels[0].shape[2:])
    bounds = box_convert(regions[..., :4], "cxcywh", "xyxy")
    pooled = MultiScaleRoIAlign(list(maps), SIDE, sampling_ratio=0)(maps, list(bounds), [size_px])
    return pooled.unflatten(0, regions.shape[:2])


def pool_rotated(levels: Sequence[Tensor], regions: Tensor) -> Tensor:
    """Return (N, R, C, 7, 7), with each region's w along the rows. The levels are stacked, to be sampled at once."""
    height, width = levels[0].shape[2:]
    stack = torch.cat([F.pad(level, (0, width - level.shape[3])) for level in levels], 2).float()
    level = (scale_of(regions) / _FINEST_SCALE_PX).log2().floor().clamp(0, len(levels) - 1)[..., None]
    shrink = 0.5**level
    tops = itertools.accumulate(each.shape[2] for each in levels[:-1])
    top = torch.zeros_like(level)
    for index, first_row in enumerate(tops, 1):
        top.masked_fill_(level == index, first_row)

    steps = (torch.arange(SIDE, device=regions.device) + 0.5) / SIDE - 0.5
    x, y, w, h, theta = regions[..., None, None].unbind(2)
    along, across = _CONTEXT[0] * w * steps, _CONTEXT[1] * h * steps[:, None]

    def in_cells(place_px: Tensor, cells: int) -> Tensor:
        # Strided convolutions centre cell i on pixel i * stride. Clamping keeps a sample off the next level.
        return torch.minimum((place_px * shrink / _FINEST_STRIDE).clamp(min=0), cells * shrink - 1)

    column = in_cells(x + along * theta.cos() - across * theta.sin(), width)
    row = in_cells(y + along * theta.sin() + across * theta.cos(), height) + top
    grid = torch.stack([(2 * column + 1) / width - 1, (2 * row + 1) / stack.shape[2] - 1], -1)
    pooled = F.grid_sample(stack, grid.flatten(1, 2), align_corners=False)
    return pooled.unflatten(2, (-1, SIDE)).transpose(1, 2)
