"""The interface between a model and the rest of the engine."""

from typing import Protocol

import numpy as np

from aqe_engine.geometry.boxes import CENTRE, Array


class Backend(Protocol):
    """Runs a model. Any number of threads may call it."""

    def __call__(self, pixels: Array, min_score: float) -> Array:
        """Return, as `candidates` makes them, the boxes in (N, H, W, 3) bytes for which a class reaches `min_score`."""


def candidates(
    image: Array, box: Array, scores: Array, sigma_rad: Array | None = None, anchor: Array | None = None
) -> Array:
    """Return one record for each box that a model proposes, in its tile's pixels.

    `image` is the tile's place in the batch, and `scores` has a column for each class. `anchor` is the point that
    decides which tile answers for the box: the cell that predicted it or, for a model without cells, its centre.
    """
    fields = [("image", "i4"), ("anchor", "f4", 2), ("box", "f4", 5), ("sigma_rad", "f4")]
    records = np.empty(len(box), [*fields, ("scores", "f4", scores.shape[1:])])
    records["image"] = image
    records["anchor"] = box[:, CENTRE] if anchor is None else anchor
    records["box"] = box
    records["sigma_rad"] = np.nan if sigma_rad is None else sigma_rad
    records["scores"] = scores
    return records
