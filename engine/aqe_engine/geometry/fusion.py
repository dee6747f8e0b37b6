"""Averaging the boxes that neighbouring cells predict for one object, which is steadier than any one of them."""

import numpy as np

from aqe_engine.geometry.boxes import Array, frame_difference


def fused_boxes(boxes: Array, leader: Array, weights: Array) -> Array:
    """Return, for each box that is its own `leader`, the weighted mean of the boxes that it leads."""
    first = boxes[leader]
    turn = frame_difference(boxes[:, 4], first[:, 4])
    # A box a quarter turn from its leader is the other spelling: its w is the leader's h.
    is_crossed = np.round((boxes[:, 4] - first[:, 4] - turn) / (np.pi / 2)) % 2 == 1
    w, h = np.where(is_crossed, boxes[:, 3:1:-1].T, boxes[:, 2:4].T)
    is_leader = leader == np.arange(len(leader))
    columns = (boxes[:, 0], boxes[:, 1], w, h, first[:, 4] + turn)
    sums = np.column_stack([np.bincount(leader, weights * column, len(leader)) for column in columns])
    return sums[is_leader] / np.bincount(leader, weights, len(leader))[is_leader, None]
