"""Joining a second look's opinion of each box with the detector's. Together they are better than either alone."""

import numpy as np
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.backends.loading import load_second_look
from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, Array, H, W, frame_difference, half_sides, respelt
from aqe_engine.imagery.chips import Held, cut_chips
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card, Look
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model

_MOST_GAIN = 1.25  # by which a score is multiplied, so that weaker boxes need not be looked at
_SCORE_WEIGHT = 0.5
_BOX_WEIGHT = 0.5
_SIGMA_WEIGHT = 0.5


class Refiner:
    """A model's own second look or, for a model that has none, that of `fast`, which leaves scores and boxes alone."""

    def __init__(self, model: Model, device: str) -> None:
        self._is_own = model.card.second_look is not None
        self._source = model if self._is_own else find_model("fast")
        self._device = device
        self._sigma_scale = self._source.card.sigma_scale
        look = self._source.card.second_look or Look(())
        self._power = look.power
        columns = {class_key(name): column for column, name in enumerate(look.classes)}
        fronts = set(map(class_key, look.fronts))
        keys = list(map(class_key, model.card.names))
        self._columns = np.array([columns.get(key, -1) for key in keys])
        self._has_front = np.array([key in fronts for key in keys])
        lacks_sigma = bool(model.card.imported) or not model.card.architecture.has_sigma
        self._is_wanted = (self._columns >= 0) & (self._has_front | self._is_own | lacks_sigma)

    def floor_before(self, floor: float) -> float:
        """Return the least score from the detector that may reach `floor` once it is refined."""
        if not self._is_own:
            return floor
        refinable = floor ** (1 / self._power) / _MOST_GAIN
        return refinable if self._is_wanted.all() else min(refinable, floor)

    def as_recorded(self, card: Card) -> Card:
        """Return the model's card with the terms that its results have, which a borrowed second look adds to."""
        lender = self._source.card
        if self._is_own or not self._is_wanted.any() or lender.terms in card.terms:
            return card
        borrowed = f"Its headings, and any sigma that it lacks, come from {lender.name}. Terms of that: {lender.terms}"
        return replace(card, terms=f"{card.terms} {borrowed}".strip())

    def __call__(self, detections: Array, scene: Scene, held: Held | None) -> Array:
        """Return the detections, with those of the classes that it knows refined."""
        (rows,) = np.nonzero(self._is_wanted[detections["label"]])
        if not len(rows):
            return detections
        found = detections[rows]
        found["box"] = long_side_first(found["box"])
        opinions = load_second_look(self._source, self._device)(
            cut_chips(scene, found["box"], held), found["box"][:, SIDES]
        )
        sigma_rad = opinions["sigma_rad"] * self._sigma_scale
        if self._is_own:
            scores = opinions["scores"][np.arange(len(rows)), self._columns[found["label"]]]
            found["score"] *= np.minimum((scores / found["score"]) ** _SCORE_WEIGHT, _MOST_GAIN)
            found["score"] **= self._power
            found["sigma_rad"] *= (sigma_rad / found["sigma_rad"]) ** _SIGMA_WEIGHT
            found["box"] = _moved_towards(found["box"], opinions["box"])
        found["sigma_rad"] = np.where(np.isnan(found["sigma_rad"]), sigma_rad, found["sigma_rad"])

        has_front = self._has_front[found["label"]]
        quarters, chance = _likeliest_front(opinions["fronts"])
        found["box"] = respelt(found["box"], quarters * has_front)
        found["front"] = chance * has_front
        refined = detections.copy()
        refined[rows] = found
        return refined


def long_side_first(boxes: Array) -> Array:
    """Return the one spelling of each box that has its longer side as `w`, and theta within the first half turn."""
    boxes = respelt(boxes, (boxes[:, W] < boxes[:, H]).astype(int))
    boxes[:, THETA] %= np.pi
    return boxes


def _moved_towards(boxes: Array, in_frame: Array) -> Array:
    """Return boxes moved part of the way to others, which are given from their centres and along their axes."""
    turn = frame_difference(in_frame[:, THETA], 0)
    in_frame = respelt(in_frame, np.round((turn - in_frame[:, THETA]) / (np.pi / 2)))
    axes = half_sides(boxes) / (boxes[:, SIDES, None] / 2)
    moved = boxes.copy()
    moved[:, CENTRE] += _BOX_WEIGHT * np.einsum("ni,nij->nj", in_frame[:, CENTRE], axes)
    moved[:, SIDES] += _BOX_WEIGHT * (in_frame[:, SIDES] - boxes[:, SIDES])
    moved[:, THETA] += _BOX_WEIGHT * turn
    return moved


def _likeliest_front(chances: Array) -> tuple[Array, Array]:
    """Return the quarter turns to the front, and its chance. The body's axis is chosen first, as length follows it."""
    is_across = chances[:, 1::2].sum(1) > chances[:, ::2].sum(1)
    on_axis = np.where(is_across[:, None], chances[:, 1::2], chances[:, ::2])
    return is_across + 2 * on_axis.argmax(1), on_axis.max(1)
