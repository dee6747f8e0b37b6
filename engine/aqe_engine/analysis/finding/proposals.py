"""From a segmenter's map to boxes, and a head that tells which of those fit a whole object."""

from collections.abc import Sequence

import cv2
import numpy as np

from aqe_engine.analysis.finding.backbone import STRIDE
from aqe_engine.analysis.finding.perceptron import Group, Recipe, fit, sigmoid
from aqe_engine.analysis.finding.segmentation import CORE, CORE_PX, CORE_SHARE, INSIDE, Cutout, Segmenter
from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, Array, H, W, half_sides
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.inference.second_look import long_side_first

_LEVELS = (0.1, 0.2, 0.3, 0.45, 0.6, 0.75)
_LEAST_AREA_PX = 80
_GROWTH_PX = (9, 3)  # in length and in width. The head rounds an object's ends off
_WITHIN = np.linspace(-0.4, 0.4, 5)  # where a profile samples a box, as shares of its side
_BEYOND_PX = np.array([5, 13])
_BOXES_A_REMAP = 2**14  # OpenCV takes fewer than 2**15 rows

_RECIPE = Recipe(hidden=64, steps=300, batch=256, learning_rate=0.003, weight_decay=0.05)
_JITTERS = 3000
_JITTER = 0.6
_IOU_RAMP = (0.3, 0.7)  # over which the target rises from 0 to 1
_REJECTED_WEIGHT = 0.3
_UNLABELLED_WEIGHT = 0.5
_UNLABELLED_CERTAINTY = 0.6
_CONTRAST_WEIGHT = 8.0
_SCALING = (0.8, -3.3)


def propose(chances: Array, is_round: bool) -> Array:
    """Return a box round each blob of a map's cores, at each of several levels."""
    cores = cv2.pyrUp(np.ascontiguousarray(chances[..., CORE]))
    step = STRIDE / 2
    rows = []
    for level in _LEVELS:
        contours, _ = cv2.findContours((cores > level).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        for contour in contours:
            # The outlines of holes run the other way, and so have a negative area here.
            if (area := -cv2.contourArea(contour, oriented=True) * step**2) >= _LEAST_AREA_PX:
                centre, sides, angle_deg = cv2.minAreaRect(contour.astype(np.float32) * step + 0.5)
                rows.append((*centre, *sides, np.radians(angle_deg), area, level))
    found = np.reshape(rows, (-1, 7))
    boxes = long_side_first(found[:, :5])
    areas, levels = found[:, 5:].T
    if is_round:
        boxes[:, SIDES] = 2 * np.sqrt(areas / np.pi)[:, None]
        boxes[:, THETA] = 0
    else:
        boxes[:, SIDES] *= np.sqrt(areas / boxes[:, SIDES].prod(1))[:, None]
    # A level's contour lies that share of the core's depth inside the outline.
    depths_px = levels * np.minimum(CORE_SHARE * boxes[:, H] / (1 - 2 * CORE_SHARE * levels), CORE_PX)
    boxes[:, SIDES] += 2 * depths_px[:, None] + (_GROWTH_PX[1] if is_round else _GROWTH_PX)
    return boxes


def profiles(chances: Array, boxes: Array, is_round: bool) -> Array:
    """Return each box's features: its size, the map in and round it, and last the contrast across its outline."""
    # The corners of a round object's box lie outside it.
    within = np.tile(2 * _WITHIN / (2**0.5 if is_round else 1), (len(boxes), 1))
    steps = []
    for side in (boxes[:, W, None], boxes[:, H, None]):
        beyond = 1 + 2 * _BEYOND_PX / side
        steps.append(np.hstack([-beyond[:, ::-1], within, beyond]))
    along, across = steps
    axes = half_sides(boxes)[:, None, None]
    points = boxes[:, None, None, CENTRE] + along[:, None, :, None] * axes[..., 0, :]
    points = points + across[:, :, None, None] * axes[..., 1, :]
    grid = _sampled(chances, points)

    inside = grid[..., INSIDE]
    inner = slice(len(_BEYOND_PX), -len(_BEYOND_PX))
    edges = [len(_BEYOND_PX) - 1, -len(_BEYOND_PX)]
    outside = np.hstack([inside[:, edges, inner].mean(2), inside[:, inner, edges].mean(1)])
    contrast = inside[:, inner, inner].mean((1, 2)) - (outside.max(1) + outside.mean(1)) / 2
    # A box is as good as its mirror images.
    folded = (grid + grid[:, ::-1] + grid[:, :, ::-1] + grid[:, ::-1, ::-1]) / 4
    half = (grid.shape[1] + 1) // 2
    quarter = folded[:, :half, :half].reshape(len(boxes), 2 * half**2)
    sizes = np.log(boxes[:, SIDES])
    return np.column_stack([sizes, sizes[:, 0] - sizes[:, 1], quarter, contrast]).astype(np.float32)


class Ranker:
    """It learns from jittered copies of the examples, against the rejected boxes and the `unlabelled` profiles."""

    def __init__(
        self,
        segmenter: Segmenter,
        examples: Sequence[Cutout],
        rejected: Sequence[Cutout],
        unlabelled: Array,
        random: np.random.Generator,
    ) -> None:
        features = []
        overlaps = []
        for pixels, box in examples:
            boxes = _jittered(box, _JITTERS // len(examples), random)
            if segmenter.is_round:
                boxes[:, SIDES] = np.sqrt(boxes[:, SIDES].prod(1, keepdims=True))
            features.append(profiles(segmenter(pixels), boxes, segmenter.is_round))
            overlaps.append(rotated_iou(boxes, box[None]))
        false = np.array([profiles(segmenter(pixels), box[None], segmenter.is_round)[0] for pixels, box in rejected])
        groups = [
            Group(np.concatenate(features), np.interp(np.concatenate(overlaps), _IOU_RAMP, (0, 1))[:, None], 1.0),
            Group(false, np.zeros((len(false), 1)), _REJECTED_WEIGHT * min(len(rejected) / len(examples), 1)),
            Group(unlabelled, np.zeros((len(unlabelled), 1)), _UNLABELLED_WEIGHT, _UNLABELLED_CERTAINTY),
        ]
        self._head = fit(groups, _RECIPE, random)

    def __call__(self, features: Array) -> Array:
        """Return the rough chance that each box is a real object, from its profile."""
        logits = self._head.logits(features)[:, 0] + _CONTRAST_WEIGHT * features[:, -1]
        slope, offset = _SCALING
        return sigmoid(slope * logits + offset)


def _sampled(chances: Array, points: Array) -> Array:
    """Return a map's values at (n, rows, columns, 2) points of its picture."""
    count, rows, columns, _ = points.shape
    cells = ((points - 0.5) / STRIDE).astype(np.float32).reshape(count, rows * columns, 2)
    values = np.empty(cells.shape, np.float32)
    for start in range(0, count, _BOXES_A_REMAP):
        part = slice(start, start + _BOXES_A_REMAP)
        values[part] = cv2.remap(chances, cells[part], None, cv2.INTER_LINEAR)
    return values.reshape(points.shape)


def _jittered(box: Array, count: int, random: np.random.Generator) -> Array:
    boxes = np.tile(box, (count, 1))
    noise = random.standard_normal((count, 5)) * _JITTER * random.uniform(0.1, 1, (count, 1))
    boxes[:, CENTRE] += noise[:, CENTRE] @ half_sides(box)
    boxes[:, SIDES] *= np.exp(noise[:, SIDES])
    boxes[:, THETA] += 0.4 * noise[:, THETA] * box[H] / box[W]
    return long_side_first(boxes)
