"""The one box type and the one angle convention.

A box is five numbers `(cx, cy, w, h, theta)` in image axes: x right, y down, (0, 0) at the top-left *corner* of the
first pixel. The side `w` lies along `(cos theta, sin theta)`, with theta in radians. `(w, h, theta)` and
`(h, w, theta + pi/2)` spell the same box, and every function accepts either.

A box that has a front has only one spelling: `w` lies along the body, even where it is the shorter side, and theta,
counted over the full turn, points to the front.
"""

import math
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

Array = NDArray[Any]

X, Y, W, H, THETA = range(5)
CENTRE = slice(X, Y + 1)
SIDES = slice(W, H + 1)
"""A box's columns, as in `boxes[..., THETA]`, for arrays and tensors alike."""

DETECTION = np.dtype([("box", "f8", 5), ("label", "i4"), ("score", "f4"), ("sigma_rad", "f4"), ("front", "f4")])
"""A found object; `label` indexes the model's classes. Sets of detections are plain arrays of this type.

`front` is the chance that theta points to the object's front, or 0 where the class has none or nothing looked.
"""

CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def half_sides(boxes: Array) -> Array:
    """Return (..., 2, 2): the vectors from each centre to the middle of its two sides, w's first."""
    w = boxes[..., W] / 2
    h = boxes[..., H] / 2
    theta = boxes[..., THETA]
    cos = np.cos(theta)
    sin = np.sin(theta)
    return np.stack([w * cos, w * sin, -h * sin, h * cos], -1).reshape(*boxes.shape[:-1], 2, 2)


def corners(boxes: Array) -> Array:
    """Return (..., 4, 2) corners, clockwise on the screen."""
    return boxes[..., None, CENTRE] + CORNER_SIGNS @ half_sides(boxes)


def from_front_left(points: Array) -> Array:
    """Return (n, 4, 2) `corners` of boxes in DOTA's order: from the front left, clockwise on the screen.

    The corners may have been moved to other image axes meanwhile, mirrored ones too.
    """
    along = points[:, 1] - points[:, 0]
    across = points[:, 2] - points[:, 1]
    is_mirrored = along[:, 0] * across[:, 1] < along[:, 1] * across[:, 0]
    return np.where(is_mirrored[:, None, None], points[:, [2, 1, 0, 3]], points[:, [1, 2, 3, 0]])


def facing(boxes: Array, directions: Array) -> Array:
    """Return the same (n, 5) boxes, each in the one of its four spellings that points nearest to an (n, 2) vector."""
    turn = np.arctan2(directions[:, 1], directions[:, 0]) - boxes[:, THETA]
    return respelt(boxes, np.round(turn / (math.pi / 2)))


def facing_first_edge(boxes: Array, points: Array) -> Array:
    """Return the same boxes, each pointing to the edge between the first two of its (n, 4, 2) corners."""
    return facing(boxes, points[:, :2].mean(1) - points[:, 2:].mean(1))


def envelopes(boxes: Array) -> Array:
    """Return (..., 4): the upright bounds `(left, top, right, bottom)`."""
    sides = np.abs(half_sides(boxes))
    reach = sides[..., 0, :] + sides[..., 1, :]
    return np.concatenate([boxes[..., CENTRE] - reach, boxes[..., CENTRE] + reach], -1)


def from_rectangles(points: Array) -> Array:
    """Return boxes, the longer side first, from (n, 3 or more, 2) corners that run in order round each rectangle."""
    sides = np.diff(points[:, :3], axis=1)
    sizes = np.hypot(sides[..., 0], sides[..., 1])
    along = sides[np.arange(len(sides)), sizes.argmax(1)]
    centres = (points[:, 0] + points[:, 2]) / 2
    return np.column_stack([centres, sizes.max(1), sizes.min(1), np.arctan2(along[:, 1], along[:, 0])])


def from_polygons(polygons: Array) -> Array:
    """Return the smallest box round each shapely geometry. One without area gives a box with a side of 0."""
    polygons = np.asarray(polygons, object)
    # GEOS loses precision far from the origin, so the rectangles are fitted near it.
    origins = shapely.bounds(polygons)[:, :2]
    points, owner = shapely.get_coordinates(polygons, return_index=True)
    near_origin = shapely.set_coordinates(polygons.copy(), points - origins[owner])
    points, owner = shapely.get_coordinates(shapely.oriented_envelope(near_origin), return_index=True)
    first, count = np.unique(owner, return_index=True, return_counts=True)[1:]
    boxes = from_rectangles(points[first[:, None] + np.minimum(range(3), count[:, None] - 1)])
    boxes[:, CENTRE] += origins
    return boxes


def from_corners(points: Array) -> Array:
    """Return the smallest box round each set of (n, k, 2) points, in any order, with its longer side first."""
    return from_polygons(shapely.linestrings(points)) if len(points) else np.zeros((0, 5))


def respelt(boxes: Array, quarters: Array) -> Array:
    """Return the same rectangles, each with its theta so many quarter turns further on."""
    result = boxes.copy()
    result[..., THETA] += quarters * (math.pi / 2)
    is_crossed = quarters[..., None] % 2 == 1
    sides = boxes[..., SIDES]
    swapped = sides[..., ::-1]
    result[..., SIDES] = np.where(is_crossed, swapped, sides)
    return result


def scaled(boxes: Array, scale: Array) -> Array:
    """Return (n, 5) boxes with x and y multiplied by `scale`, spelt as they were, so that a front stays the front."""
    if scale[0] == scale[1]:
        return boxes * (*scale, *scale, 1)
    return facing(from_corners(corners(boxes) * scale), half_sides(boxes)[:, 0] * scale)


def frame_difference(a: Any, b: Any) -> Any:
    """Return the turn from a rectangle at angle `b` to one at angle `a`, within ±pi/4, for arrays or tensors."""
    return (a - b + math.pi / 4) % (math.pi / 2) - math.pi / 4
