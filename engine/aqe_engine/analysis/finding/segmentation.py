"""A head on the frozen backbone that maps where the examples' like lies, fitted on augmented copies of them."""

from collections.abc import Iterable, Sequence
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import cv2
import numpy as np

from aqe_engine.analysis.finding.backbone import STRIDE, Backbone
from aqe_engine.analysis.finding.perceptron import Group, Recipe, fit, sigmoid
from aqe_engine.geometry.boxes import CENTRE, SIDES, Array, H, half_sides

INSIDE, CORE = range(2)
"""A map's channels: the chance of lying in an object, and the depth in it, which parts objects that touch."""
CORE_SHARE = 0.4
CORE_PX = 6
"""The depth reaches 1 at that share of the object's width, or at so many pixels."""
PATCH_PX = 128

_RECIPE = Recipe(hidden=32, steps=600, batch=512, learning_rate=0.01, weight_decay=0.5, dropout=0.25)
_ROUGH_RECIPE = _RECIPE._replace(steps=40)
_ROUGH_WEIGHT = 1.0
_MOST_BACKGROUND_CHANCE = 0.65
_COPIES_AN_EXAMPLE = 60
_MOST_EXAMPLE_COPIES = 600
_COPIES_A_BACKGROUND = 2
_CELLS_A_COPY = 80
_RING_PX = 8  # round an example, taken to be no object
_EDGE_PX = 8  # of a patch, where the features see its padding
_BACKGROUND_WEIGHT = 2.0
_BACKGROUND_CERTAINTY = 0.6
_LOG_SCALE = 0.4
_LOG_GAIN = 0.35
_BRIGHT_GREY = 200


class Cutout(NamedTuple):
    """A box, in the pixels of a picture of the ground round it."""

    pixels: Array
    box: Array


class Segmenter:
    """`background` is random ground, which may hold some of the objects too.

    Rejected boxes teach it nothing, since many lie on a real object and only fit it badly.
    """

    def __init__(
        self,
        examples: Sequence[Cutout],
        background: Sequence[Cutout],
        is_round: bool,
        random: np.random.Generator,
    ) -> None:
        self._backbone = Backbone()
        self.is_round = is_round
        self._random = random
        copies = min(_COPIES_AN_EXAMPLE * len(examples), _MOST_EXAMPLE_COPIES)
        inner, targets = self._cells(islice(cycle(examples), copies), _RING_PX)
        ground, _ = self._cells([*background] * _COPIES_A_BACKGROUND, PATCH_PX)
        labelled = Group(inner, targets, 1.0)
        unlabelled = Group(ground, np.zeros((len(ground), 2)), _BACKGROUND_WEIGHT, _BACKGROUND_CERTAINTY)
        # Given time, a head would learn to tell the examples from the rest of their kind in the background. So those
        # are first taken out of it, by a head that has had no time for that.
        rough = fit([labelled, unlabelled._replace(weight=_ROUGH_WEIGHT)], _ROUGH_RECIPE, random)
        is_unlike = sigmoid(rough.logits(ground))[:, INSIDE] < _MOST_BACKGROUND_CHANCE
        unlabelled = unlabelled._replace(features=ground[is_unlike], targets=unlabelled.targets[is_unlike])
        self._head = fit([labelled, unlabelled], _RECIPE, random)

    def __call__(self, pixels: Array) -> Array:
        """Return the (rows, columns, 2) map of a picture, at the backbone's stride."""
        maps = self._backbone(pixels)
        ends = np.cumsum([len(each) for each in maps])
        # The hidden layer is linear, so each map goes through it before it is enlarged, which is much less work.
        products = []
        for features, weights in zip(maps, np.split(self._head.hidden_weights, ends[:-1]), strict=True):
            channels, rows, columns = features.shape
            cells = features.reshape(channels, -1).astype(np.float32).T
            products.append((cells @ weights).reshape(rows, columns, -1))
        for coarser, finer in pairwise(products):
            finer += cv2.pyrUp(coarser)
        logits = self._head.logits_of_sums(products[-1].reshape(rows * columns, -1))
        return sigmoid(logits).reshape(rows, columns, 2)

    def _cells(self, cutouts: Iterable[Cutout], reach_px: float) -> tuple[Array, Array]:
        """Return the features and the targets of some cells in or near each box, from a random copy of it."""
        steps = np.arange(_EDGE_PX, PATCH_PX - _EDGE_PX, STRIDE)
        cells = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
        features = []
        targets = []
        for cutout in cutouts:
            patch, to_cutout = self._augmented(cutout)
            depths = self._depths(cells @ to_cutout[:, :2].T + to_cutout[:, 2] + 0.5, cutout.box)
            chosen = self._random.permutation(np.flatnonzero(depths > -reach_px))[:_CELLS_A_COPY]
            features.append(_hypercolumns(self._backbone(patch), cells[chosen] // STRIDE))
            core = depths[chosen] / min(CORE_SHARE * cutout.box[H], CORE_PX)
            targets.append(np.column_stack([core > 0, core.clip(0, 1)]))
        return np.concatenate(features), np.concatenate(targets)

    def _augmented(self, cutout: Cutout) -> tuple[Array, Array]:
        """Return a patch round some point of the box, turned, mirrored, scaled and lit at random; and its warp."""
        random = self._random
        turn = random.uniform(0, 2 * np.pi)
        linear = np.array([(np.cos(turn), -np.sin(turn)), (np.sin(turn), np.cos(turn))])
        linear *= np.exp(random.uniform(-_LOG_SCALE, _LOG_SCALE)) * np.array([1, random.choice([-1, 1])])
        centre = cutout.box[CENTRE] + random.uniform(-0.6, 0.6, 2) @ half_sides(cutout.box)
        warp = np.column_stack([linear, centre - linear.sum(1) * PATCH_PX / 2])
        patch = cv2.warpAffine(cutout.pixels, warp, (PATCH_PX, PATCH_PX), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        gain = np.exp(random.uniform(-_LOG_GAIN, _LOG_GAIN))
        levels = gain * np.arange(256) + (1 - gain) * random.uniform(0, _BRIGHT_GREY)
        return cv2.LUT(patch, levels.clip(0, 255).astype(np.uint8)), warp

    def _depths(self, points: Array, box: Array) -> Array:
        """Return how far inside the box's outline each point lies. A round object fills only the disc in it."""
        offsets = points - box[CENTRE]
        if self.is_round:
            return box[SIDES].mean() / 2 - np.linalg.norm(offsets, axis=1)
        halves = box[SIDES] / 2
        along_axes = offsets @ (half_sides(box) / halves[:, None]).T
        return (halves - np.abs(along_axes)).min(1)


def _hypercolumns(maps: list[Array], cells: Array) -> Array:
    """Return the features of all the maps at some (x, y) cells of the finest."""
    x, y = cells.T
    columns: list[Array] = []
    for level, features in enumerate(reversed(maps)):
        enlarged: Array = np.ascontiguousarray(features.transpose(1, 2, 0), np.float32)
        for _ in range(level):
            enlarged = cv2.pyrUp(enlarged)
        columns.insert(0, enlarged[y, x])
    return np.hstack(columns)
