"""Cutting chips from crops on the training device, as `aqe_engine.imagery.chips` cuts them from a scene."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, H, W
from aqe_engine.imagery.chips import CHIP_PX, OBJECT_PX

_LEVELS = 5


def cut_chips(pixels: Tensor, boxes: Tensor) -> Tensor:
    """Return (N * K, C, C, 3) for (N, K, 5) boxes, long side first, in (N, S, S, 3) pixels. Beyond a crop is black."""
    side = pixels.shape[1]
    levels = [pixels.permute(0, 3, 1, 2)]
    while len(levels) < _LEVELS:
        levels.append(F.avg_pool2d(levels[-1], 2))
    # The levels are stacked, each below the last, to be sampled at once.
    stack = torch.cat([F.pad(each, (0, side - each.shape[3])) for each in levels], 2)

    boxes = boxes[:, :, None, None]
    step = boxes[..., W] / OBJECT_PX
    shrink = 0.5 ** step.log2().floor().clamp(0, _LEVELS - 1)
    offsets = torch.arange(CHIP_PX, device=pixels.device) - (CHIP_PX - 1) / 2
    along = step * offsets
    across = step * offsets[:, None]
    cos = boxes[..., THETA].cos()
    sin = boxes[..., THETA].sin()
    points = boxes[..., CENTRE] + torch.stack([along * cos - across * sin, along * sin + across * cos], -1)
    is_inside = ((points >= 0) & (points <= side)).all(-1)

    column, row = (points * shrink[..., None]).unbind(-1)
    row = torch.minimum(row.clamp(min=0.5), side * shrink - 0.5) + 2 * side * (1 - shrink)
    grid = torch.stack([2 * column / side - 1, 2 * row / stack.shape[2] - 1], -1)
    chips = F.grid_sample(stack, grid.flatten(1, 2), align_corners=False) * is_inside.flatten(1, 2)[:, None]
    return chips.permute(0, 2, 3, 1).reshape(-1, CHIP_PX, CHIP_PX, 3)


def long_side_first(boxes: Tensor) -> Tensor:
    """Respell each box with its long side as `w`, pointing either way at random."""
    quarters = (boxes[..., W] < boxes[..., H]) + 2 * torch.randint_like(boxes[..., W], 2)
    theta = boxes[..., THETA] + quarters * (math.pi / 2)
    return torch.cat([boxes[..., CENTRE], boxes[..., SIDES].sort(descending=True).values, theta[..., None]], -1)
