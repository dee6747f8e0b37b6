"""Averaging the boxes that are predicted for one object, which is steadier than any one of them."""

import numpy as np

from aqe_engine.geometry.boxes import Array, frame_difference
from aqe_engine.geometry.overlap import rotated_iou

_AGREEING_IOU = 0.5


def fused(detections: Array, leader: Array, weights: Array) -> tuple[Array, Array]:
    """Return the detections that are their own `leader`, each with the weighted mean of the boxes that agree with it.

    The second result tells which of all the detections had a say.
    """
    is_leader = leader == np.arange(len(leader))
    has_say, rivals = is_leader.copy(), np.flatnonzero(~is_leader & (weights > 0))
    has_say[rivals] = rotated_iou(detections["box"][rivals], detections["box"][leader[rivals]]) > _AGREEING_IOU
    boxes, leader, weights = detections["box"][has_say], leader[has_say], weights[has_say]

    theta = detections["box"][leader, 4]
    theta = theta + frame_difference(boxes[:, 4], theta)
    # A box a quarter turn from its leader is the other spelling: its w is the leader's h.
    is_crossed = np.round((boxes[:, 4] - theta) / (np.pi / 2)) % 2 == 1
    w, h = np.where(is_crossed, boxes[:, 3:1:-1].T, boxes[:, 2:4].T)
    columns = (boxes[:, 0], boxes[:, 1], w, h, theta, 1)
    *sums, total = (np.bincount(leader, weights * column, len(is_leader))[is_leader] for column in columns)
    kept = detections[is_leader]
    kept["box"] = np.column_stack(sums) / total[:, None]
    return kept, has_say
