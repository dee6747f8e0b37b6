"""Joining a second look's opinion of each box with the detector's. Together they are better than either alone."""

from typing import cast

import numpy as np
from msgspec.structs import replace

from aqe_contract.classes import class_key
from aqe_engine.backends.loading import load_second_look
from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, Array, H, W, frame_difference, half_sides, respelt
from aqe_engine.imagery.chips import Held, cut_chips
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.memory import load_memory
from aqe_engine.models.card import Card, Look
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model

LEAST_RECALLED = 0.18
"""The least score from the detector that a memory may raise. Weaker boxes are too many to look at."""

_MOST_GAIN = 1.2  # by which the second look multiplies a score, for the same reason
_COARSE_SLACK = 1.05
_SCORE_WEIGHT = 0.35
_BOX_WEIGHT = 0.45
_SIGMA_WEIGHT = 0.45


def look_lender(model: Model) -> Model:
    """Return the model whose folder holds the second look that a model uses: itself, or else `fast`."""
    return model if model.card.second_look else find_model("fast")


def with_second_look(card: Card, lender: Card) -> Card:
    """Return a card with the lender's second look, and with the terms that this adds."""
    if card.second_look:
        return card
    terms = f"{card.terms} It uses the second look of {lender.name}, whose terms are: {lender.terms}".strip()
    look = replace(lender.second_look or Look(()), is_borrowed=True)
    return replace(card, second_look=look, terms=card.terms if lender.terms in card.terms else terms)


class Refiner:
    """Refines a detector's boxes, and keeps those that then score `floor` or more.

    A borrowed second look only adds what a box lacks: its front, and perhaps its sigma.
    """

    def __init__(self, model: Model, device: str, floor: float = 0.0, gsd_m: float | None = None) -> None:
        self._model = model
        self._lender = look_lender(model)
        self._device = device
        self._floor = floor
        self.card = with_second_look(model.card, self._lender.card)
        self._look = cast(Look, self.card.second_look)
        # On imagery too coarse to be brought into the model's range, scores run low as it is.
        is_too_coarse = bool(gsd_m and model.card.gsd_m and gsd_m > _COARSE_SLACK * model.card.gsd_m[1])
        self._power = min(self._look.power, 1.0) if is_too_coarse else self._look.power

        keys = np.array([class_key(name) for name in model.card.names])
        columns = {class_key(name): column for column, name in enumerate(self._look.classes)}
        self._columns = np.array([columns.get(key, -1) for key in keys])
        self._is_known = self._columns >= 0
        self._is_refined = self._is_known & (not self._look.is_borrowed)
        self._has_front = np.isin(keys, [class_key(name) for name in self._look.fronts])
        is_remembered = np.isin(keys, [class_key(name) for name in model.card.remembered])
        lacks_sigma = bool(model.card.imported) or not model.card.architecture.has_sigma
        self.is_wanted = self._is_refined | self._has_front | is_remembered | (self._is_known & lacks_sigma)

        floors = np.where(self._is_refined, floor ** (1 / self._power) / _MOST_GAIN, floor)
        # The examples of an added class are those that its branch was trained on, and would make it too bold.
        self._may_rise = is_remembered & np.array([not each.wariness for each in model.card.classes])
        self.floors = np.where(self._may_rise, np.minimum(floors, LEAST_RECALLED), floors)
        """For each class, the least score from the detector that may end at `floor`."""

    def __call__(self, detections: Array, scene: Scene, held: Held | None) -> Array:
        detections = detections[detections["score"] >= self.floors[detections["label"]]]
        is_wanted = self.is_wanted[detections["label"]]
        if is_wanted.any():
            detections[is_wanted] = self._refined(detections[is_wanted], scene, held)
        return detections[detections["score"] >= self._floor]

    def look(self, chips: Array, sides_px: Array) -> Array:
        return load_second_look(self._lender, self._device)(chips, sides_px)

    def joint_scores(self, found: Array, opinions: Array) -> Array:
        """Return the weighted geometric mean of both looks' scores, for the classes that the second refines."""
        first = found["score"]
        second = opinions["scores"][np.arange(len(found)), self._columns[found["label"]]]
        joint = first * np.minimum((second / first) ** _SCORE_WEIGHT, _MOST_GAIN)
        return np.where(self._is_refined[found["label"]], joint**self._power, first)

    def _refined(self, found: Array, scene: Scene, held: Held | None) -> Array:
        labels = found["label"]
        boxes = long_side_first(found["box"])
        opinions = self.look(cut_chips(scene, boxes, held), boxes[:, SIDES])
        scores = self.joint_scores(found, opinions)
        fronts = opinions["fronts"]
        if self._model.card.remembered:
            recalled, fronts = load_memory(self._model).recall(labels, scores, boxes[:, SIDES], opinions)
            may_rise = self._may_rise[labels] & (found["score"] >= LEAST_RECALLED)
            scores = np.where(may_rise, recalled, np.minimum(scores, recalled))

        is_refined = self._is_refined[labels]
        first_rad = found["sigma_rad"]
        second_rad = opinions["sigma_rad"] * self._lender.card.sigma_scale
        sigma_rad = np.where(is_refined, first_rad * (second_rad / first_rad) ** _SIGMA_WEIGHT, first_rad)
        boxes = np.where(is_refined[:, None], _moved_towards(boxes, opinions["box"]), boxes)
        has_front = self._has_front[labels]
        quarters, chance = _likeliest_front(fronts)

        found["score"] = scores
        found["sigma_rad"] = np.where(np.isnan(first_rad) & self._is_known[labels], second_rad, sigma_rad)
        found["box"] = respelt(boxes, quarters * has_front)
        found["front"] = chance * has_front
        return found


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
