"""Merging what neighbouring tiles, and the two passes, found of the same object."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from aqe_engine.geometry.boxes import DETECTION, Array, envelopes
from aqe_engine.search.candidates import Sieve
from aqe_engine.search.tiling import Tile

_REACH_PX = 1280  # how far above its own cell a box of the coarse pass can plausibly extend


def merge_seams(found: Iterable[tuple[Tile, Array]], sieve: Sieve) -> Iterator[Array]:
    """Yield final detections as soon as no later tile can change them, so that only a few rows are ever held.

    `found` gives each batch's first tile and its detections, in the order of the plan. So when a row of the coarse
    pass begins, both passes have done all the ground above it.
    """
    held, row_top = [np.zeros(0, DETECTION)], -math.inf
    for tile, detections in found:
        if tile.reduction > 1 and tile.core[1] * tile.reduction > row_top:
            row_top = tile.core[1] * tile.reduction
            waiting = np.concatenate(held)
            is_above = envelopes(waiting["box"])[:, 1] < row_top
            merged = sieve.suppress(waiting[is_above])
            is_final = envelopes(merged["box"])[:, 3] < row_top - _REACH_PX
            yield merged[is_final]
            held = [merged[~is_final], waiting[~is_above]]
        held.append(detections)
    yield sieve.suppress(np.concatenate(held))
