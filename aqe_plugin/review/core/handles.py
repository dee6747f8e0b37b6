"""What dragging a box's handles does to it, and the box that three clicks make."""

from __future__ import annotations

import math
from dataclasses import replace
from enum import Enum

from qgis.core import QgsPointXY

from aqe_plugin.review.core.ground import Box, Ground

# A side dragged through its opposite stops here, as a share of the size that it had.
THINNEST = 0.05


class Handle(Enum):
    """The value is where the handle lies, in half widths to the right and half lengths ahead."""

    BODY = (0, 0)
    FRONT = (0, 1)
    BACK = (0, -1)
    RIGHT = (1, 0)
    LEFT = (-1, 0)
    TURN = (0, 1.7)


def positions(ground: Ground, box: Box) -> dict[Handle, QgsPointXY]:
    frame = ground.frame(box)
    return {
        handle: frame.point(handle.value[0] * box.width / 2, handle.value[1] * box.length / 2)
        for handle in Handle
        if handle is not Handle.BODY
    }


def dragged(ground: Ground, box: Box, handle: Handle, start: QgsPointXY, end: QgsPointXY) -> Box:
    frame = ground.frame(box)
    (start_right, start_ahead), (end_right, end_ahead) = frame.offset(start), frame.offset(end)
    right, ahead = end_right - start_right, end_ahead - start_ahead
    if handle is Handle.BODY:
        return box.moved_to(frame.point(right, ahead))
    if handle is Handle.TURN:
        return box.turned(math.degrees(math.atan2(end_right, end_ahead) - math.atan2(start_right, start_ahead)))
    across, along = handle.value
    width = max(box.width + across * right, box.width * THINNEST)
    length = max(box.length + along * ahead, box.length * THINNEST)
    centre = frame.point(across * (width - box.width) / 2, along * (length - box.length) / 2)
    return replace(box.moved_to(centre), length=length, width=width)


def from_clicks(ground: Ground, first: QgsPointXY, second: QgsPointXY, opposite: QgsPointXY) -> Box:
    """Return the box with one side from `first` to `second`, and the side facing it through `opposite`."""
    east, north = ground.frame(Box.at(first)).offset(second)
    side = Box.at(first).turned(math.degrees(math.atan2(east, north)))
    frame = ground.frame(side)
    length, (right, _) = math.hypot(east, north), frame.offset(opposite)
    return replace(side.moved_to(frame.point(right / 2, length / 2)), length=length, width=abs(right))
