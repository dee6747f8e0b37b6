"""Exact overlap of rotated boxes, for numpy arrays and, differentiably, for torch tensors on any device.

In the frame of box B, which is then |x| <= w / 2, |y| <= h / 2, the area shared with box A is the line integral of
`clamp(x) d clamp(y)` round A's edges. That needs no sorting and no branches, and coincident edges are no special case.
"""

from types import ModuleType
from typing import Any

import numpy as np

from aqe_engine.geometry.boxes import THETA, H, W, X, Y

_TINY = 1e-9
_SHORT_STEP_PX = 0.001


def rotated_iou(a: Any, b: Any, xp: ModuleType = np) -> Any:
    """Return the IoU of boxes `a` and `b`, which broadcast. `xp` is their library: numpy or torch."""
    shared = shared_area(a, b, xp)
    return shared / (a[..., W] * a[..., H] + b[..., W] * b[..., H] - shared + _TINY)


def shared_area(a: Any, b: Any, xp: ModuleType = np) -> Any:
    """Return the area that boxes `a` and `b` have in common."""
    dx = a[..., X] - b[..., X]
    dy = a[..., Y] - b[..., Y]
    turn = a[..., THETA] - b[..., THETA]
    cos = xp.cos(b[..., THETA])
    sin = xp.sin(b[..., THETA])
    cx = dx * cos + dy * sin
    cy = dy * cos - dx * sin
    cos = xp.cos(turn) / 2
    sin = xp.sin(turn) / 2
    ux = a[..., W] * cos
    uy = a[..., W] * sin
    vx = -a[..., H] * sin
    vy = a[..., H] * cos
    x = xp.stack([cx - ux - vx, cx + ux - vx, cx + ux + vx, cx - ux + vx, cx - ux - vx])
    y = xp.stack([cy - uy - vy, cy + uy - vy, cy + uy + vy, cy - uy + vy, cy - uy - vy])

    def clamp(values: Any, limit: Any) -> Any:
        return xp.minimum(xp.maximum(values, -limit), limit)

    # The part of each edge that lies between B's top and bottom runs from x0 to x1.
    inside = clamp(y, b[..., H] / 2)
    run = x[1:] - x[:-1]
    rise = y[1:] - y[:-1]
    rise = xp.where(abs(rise) < _TINY, _TINY, rise)
    x0 = x[:-1] + run * ((inside[:-1] - y[:-1]) / rise).clip(0, 1)
    x1 = x[:-1] + run * ((inside[1:] - y[:-1]) / rise).clip(0, 1)

    # The mean of clamp(x) over it, arranged so that float32 does not cancel on near-duplicates.
    c0 = clamp(x0, b[..., W] / 2)
    c1 = clamp(x1, b[..., W] / 2)
    middle = (c0 + c1) / 2
    is_short = abs(x1 - x0) < _SHORT_STEP_PX
    integral = (c1 - c0) * middle + c1 * (x1 - c1) - c0 * (x0 - c0)
    mean = xp.where(is_short, middle, integral / xp.where(is_short, 1.0, x1 - x0))
    return abs((mean * (inside[1:] - inside[:-1])).sum(0))
