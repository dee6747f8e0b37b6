"""From the network's candidates to one plausible box for each object."""

from dataclasses import dataclass

import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import DETECTION, Array
from aqe_engine.geometry.fusion import fused
from aqe_engine.geometry.nms import MAX_IOU, leaders, rank
from aqe_engine.models.card import Card

LARGE_PX = 256
"""An object this long may overhang a tile's margin, and is the coarse pass's business as well as the fine one's."""

VOTING_SHARE = 0.6
"""A candidate has a say in its object's box if it has this share of the best score."""

_WHOLE_BONUS = 0.15  # in rank, for each doubling of a large box's length


def as_candidates(rows: Array, card: Card) -> Array:
    """Return the rows of `Detector.select` with their columns named. `cell` is the x and y that gave the box."""
    scores = ("scores", "f4", (len(card.classes),))
    candidate = np.dtype([("image", "f4"), ("cell", "f4", 2), ("box", "f4", 5), ("sigma_rad", "f4"), scores])
    if rows.shape[1] * rows.itemsize != candidate.itemsize:
        raise AqeError(f"The card of {card.name} does not list the classes of its network. Copy the model again.")
    return rows.reshape(-1).view(candidate)


def as_detections(candidates: Array, card: Card) -> Array:
    """Return each candidate as a detection of its best class."""
    detections = np.zeros(len(candidates), DETECTION)
    detections["box"], detections["sigma_rad"] = candidates["box"], candidates["sigma_rad"] * card.sigma_scale
    detections["label"] = candidates["scores"].argmax(1)
    detections["score"] = candidates["scores"][np.arange(len(candidates)), detections["label"]]
    return detections


def length_px(detections: Array) -> Array:
    return np.maximum(detections["box"][:, 2], detections["box"][:, 3])


@dataclass(frozen=True)
class Sieve:
    """The rules that thin out a scene's candidates. Size limits apply where `gsd_m` is given."""

    card: Card
    min_score: float
    gsd_m: float | None

    def plausible(self, detections: Array) -> Array:
        """Drop boxes of a size that their class never has, before they can suppress a right one."""
        if self.gsd_m is None:
            return detections
        shortest, longest = np.array([each.length_m or (0, np.inf) for each in self.card.classes]).T / self.gsd_m
        lengths, labels = length_px(detections), detections["label"]
        return detections[(shortest[labels] <= lengths) & (lengths <= longest[labels])]

    def leaders(self, detections: Array) -> Array:
        """Run NMS-AQ within each class, and return the index of the box that each one yields to.

        Two things outrank the paper's order. A box under the minimum score never hides one over it. And among very
        long boxes the longer leads, since a part of a ship can score higher than the whole of it.
        """
        wholeness = _WHOLE_BONUS * np.log2(np.maximum(length_px(detections) / LARGE_PX, 1))
        ranks = rank(detections, self.card.xi) + wholeness + 2 * (detections["score"] >= self.min_score)
        return leaders(detections["box"], ranks, detections["label"], MAX_IOU, LARGE_PX)

    def fuse(self, detections: Array) -> Array:
        """Suppress, and move each kept box to the mean of those that agree with it, the surest counting most."""
        leader = self.leaders(detections)
        scores = detections["score"].astype(float)
        weights = (scores / np.nan_to_num(detections["sigma_rad"], nan=1)) ** 2
        return fused(detections, leader, weights * (scores >= VOTING_SHARE * scores[leader]))[0]

    def suppress(self, detections: Array) -> Array:
        return detections[self.leaders(detections) == np.arange(len(detections))]
