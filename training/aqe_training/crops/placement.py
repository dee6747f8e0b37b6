"""Where crops fall in an atlas, how they are turned and scaled, and which objects they then hold."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, Array, X, Y
from aqe_training.config import CropConfig
from aqe_training.crops.atlas import Atlas

_JITTER = 0.42  # of a crop's side, round the object that it was drawn for
_SMALLEST_SCALE = 0.35
_QUARTER_TURN_SHARE = 0.3
_MIN_LENGTH_PX = 4.5
_NEAR_SQUARE = 1.3


class Placements(NamedTuple):
    """A crop's pixel p, counted from its centre, shows the atlas at `centre + matrix @ p`."""

    centres: Array  # (N, 2)
    matrices: Array  # (N, 2, 2)

    def bounds(self, size_px: int) -> Array:
        reach = np.abs(self.matrices).sum(2) * size_px / 2
        return np.concatenate([self.centres - reach, self.centres + reach], 1)


def object_weights(atlas: Atlas) -> Array:
    """Return the chance of each object being drawn, which favours rare classes and uncrowded images."""
    _, crowd, counts = np.unique([atlas.owners, atlas.labels], axis=1, return_inverse=True, return_counts=True)
    weights = np.where(atlas.difficult, 0.4, 1.0) / np.sqrt(counts[crowd])
    weights /= np.bincount(atlas.labels, weights)[atlas.labels] ** 0.55
    return weights / weights.sum()


def place_crops(atlas: Atlas, weights: Array, config: CropConfig, random: np.random.Generator) -> Placements:
    count = config.batch
    size = config.size_px
    is_exact = random.random(count) < config.exact_share
    least, most = config.scale
    scale = np.exp(random.uniform(math.log(least), math.log(most), count))

    anchors = atlas.ground[random.integers(len(atlas.ground), size=count)].astype(float)
    if len(weights):
        is_aimed = random.random(count) >= config.uniform_share
        boxes = atlas.boxes[random.choice(len(weights), count, p=weights)]
        anchors[is_aimed] = boxes[is_aimed, CENTRE]
        fitting = np.maximum(0.9 * size / boxes[:, SIDES].max(1), _SMALLEST_SCALE)
        scale = np.where(is_aimed, np.minimum(scale, fitting), scale)
    scale[is_exact] = 1

    turn = random.uniform(0, 2 * math.pi, count) * config.rotate
    is_square = is_exact | (random.random(count) < _QUARTER_TURN_SHARE)
    turn[is_square] = np.round(turn[is_square] / (math.pi / 2)) * (math.pi / 2)
    cos = np.cos(turn) / scale
    sin = np.sin(turn) / scale
    flip = random.choice([-1, 1], count)
    matrices = np.stack([cos * flip, -sin, sin * flip, cos], 1).reshape(count, 2, 2)
    centres = anchors + (matrices @ random.uniform(-_JITTER * size, _JITTER * size, (count, 2, 1)))[..., 0]
    return Placements(centres.round().clip(0, atlas.size), matrices)


def objects_in(atlas: Atlas, placements: Placements, size_px: int, is_round: Array) -> tuple[Array, Array, Array]:
    """Return the objects whose centre is in a crop: their boxes in its pixels, their rows in the atlas, their crops."""
    crops, objects = atlas.centres.query(shapely.box(*placements.bounds(size_px).T))
    boxes = atlas.boxes[objects]
    labels = atlas.labels[objects]
    inverse = np.linalg.inv(placements.matrices)[crops]
    centres = np.einsum("nij,nj->ni", inverse, boxes[:, CENTRE] - placements.centres[crops]) + size_px / 2
    along = np.einsum("nij,nj->ni", inverse, np.column_stack([np.cos(boxes[:, THETA]), np.sin(boxes[:, THETA])]))
    sides = boxes[:, SIDES] * np.hypot(*along.T)[:, None]
    theta = np.arctan2(along[:, Y], along[:, X])

    # A circle's box has no direction to turn with.
    is_circle = is_round[labels] & (sides.max(1) < _NEAR_SQUARE * sides.min(1))
    sides[is_circle] = sides[is_circle].mean(1, keepdims=True)
    theta[is_circle] = 0
    is_kept = ((centres >= 0) & (centres < size_px)).all(1) & (sides.max(1) > _MIN_LENGTH_PX)
    return np.column_stack([centres, sides.clip(1), theta])[is_kept], objects[is_kept], crops[is_kept]
