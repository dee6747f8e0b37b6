"""Post-processing: from a network's candidates to one plausible box for each object, within tiles and across them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.recfunctions import require_fields

from aqe_engine.geometry.boxes import DETECTION, Array, H, W, envelopes
from aqe_engine.geometry.nms import MAX_IOU, fused, leaders, rank
from aqe_engine.inference.tiling import Tile
from aqe_engine.models.card import Card

LARGE_PX = 256
"""An object this long may overhang a tile's margin, and is the coarse pass's business as well as the fine one's."""

VOTING_SHARE = 0.6
"""A candidate votes on its object's box if it has this share of the best score."""

_WHOLE_BONUS = 0.15  # in rank, for each doubling of a large box's length
_REACH_PX = 1280  # how far above its own cell a box of the coarse pass can plausibly extend
_HELD = np.dtype([*DETECTION.descr, ("batch", "i4")])


def as_detections(candidates: Array, card: Card) -> Array:
    """Return each candidate as a detection of its best class."""
    detections = np.zeros(len(candidates), DETECTION)
    detections["box"] = candidates["box"]
    detections["sigma_rad"] = candidates["sigma_rad"] * card.sigma_scale
    detections["label"] = candidates["scores"].argmax(1)
    detections["score"] = candidates["scores"][np.arange(len(candidates)), detections["label"]]
    return detections


def length_px(detections: Array) -> Array:
    boxes = detections["box"]
    return np.maximum(boxes[:, W], boxes[:, H])


@dataclass(frozen=True)
class PostProcessor:
    """The rules that thin out a scene's candidates. Size limits apply where `gsd_m` is given."""

    card: Card
    min_score: float
    gsd_m: float | None

    def plausible(self, detections: Array) -> Array:
        """Drop boxes of a size that their class never has, before they can suppress a right one."""
        if self.gsd_m is None:
            return detections
        shortest, longest = np.array([each.length_m or (0, np.inf) for each in self.card.classes]).T / self.gsd_m
        lengths = length_px(detections)
        labels = detections["label"]
        return detections[(shortest[labels] <= lengths) & (lengths <= longest[labels])]

    def leaders(self, detections: Array, settled: Array | None = None) -> Array:
        """Run NMS-AQ within each class, and return the index of the box that each one yields to.

        Two things outrank the paper's order. A box under the minimum score never hides one over it. And among very
        long boxes the longer leads, since a part of a ship can score higher than the whole of it.
        """
        wholeness = _WHOLE_BONUS * np.log2(np.maximum(length_px(detections) / LARGE_PX, 1))
        ranks = rank(detections, self.card.xi) + wholeness + 2 * (detections["score"] >= self.min_score)
        return leaders(detections["box"], ranks, detections["label"], MAX_IOU, LARGE_PX, settled)

    def fuse(self, detections: Array) -> Array:
        """Suppress, and move each kept box to the mean of those that agree with it, the surest counting most."""
        if self.card.imported:
            return detections  # its backend has suppressed them as its own program would
        leader = self.leaders(detections)
        scores = detections["score"].astype(float)
        weights = (scores / np.nan_to_num(detections["sigma_rad"], nan=1)) ** 2
        return fused(detections, leader, weights * (scores >= VOTING_SHARE * scores[leader]))[0]

    def suppress(self, detections: Array, batches: Array | None = None) -> Array:
        """An imported model has had the last word within each of the `batches` that the boxes come from."""
        leader = self.leaders(detections, batches if self.card.imported else None)
        return detections[leader == np.arange(len(detections))]


def merge_seams(found: Iterable[tuple[Tile, Array]], postprocessor: PostProcessor) -> Iterator[Array]:
    """Yield final detections as soon as no later tile can change them, so that only a few rows are ever held.

    `found` gives each batch's first tile and its detections, in the order of the plan. So when a row of the coarse
    pass begins, both passes have done all the ground above it.
    """
    held = [np.zeros(0, _HELD)]
    row_top = -math.inf
    for batch, (tile, detections) in enumerate(found):
        if tile.reduction > 1 and tile.core[1] * tile.reduction > row_top:
            row_top = tile.core[1] * tile.reduction
            waiting = np.concatenate(held)
            _, tops, _, _ = envelopes(waiting["box"]).T
            is_above = tops < row_top
            merged = postprocessor.suppress(waiting[is_above], waiting["batch"][is_above])
            *_, bottoms = envelopes(merged["box"]).T
            is_final = bottoms < row_top - _REACH_PX
            yield require_fields(merged[is_final], DETECTION)
            held = [merged[~is_final], waiting[~is_above]]
        held.append(require_fields(detections, _HELD))
        held[-1]["batch"] = batch
    waiting = np.concatenate(held)
    yield require_fields(postprocessor.suppress(waiting, waiting["batch"]), DETECTION)
