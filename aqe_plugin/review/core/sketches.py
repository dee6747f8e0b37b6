"""Making a whole box of a drag along an object, or of one click on it, by going after a like box."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aqe_plugin.aqe_contract.schema import EXAMPLE_STATUSES
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.index import BoxIndex

_USUAL_WIDTH_SHARE = 0.5


def completed(index: BoxIndex, sketch: Box, class_name: str | None) -> Box:
    """Return a box for one that has no width, or no size at all. One that has both is returned as it is."""
    if sketch.width:
        return sketch
    like = None if class_name is None else _nearest_like(index, sketch, class_name)
    if not sketch.length:
        if like is None:
            raise Refusal(f"There is no box of “{class_name}” to copy yet. Draw the first by a drag or three clicks.")
        return like.moved_to(sketch.centre)
    share = like.width / like.length if like and like.length else _USUAL_WIDTH_SHARE
    return replace(sketch, width=sketch.length * (1 if index.review.is_round(class_name) else share))


def _nearest_like(index: BoxIndex, sketch: Box, class_name: str) -> Box | None:
    """Objects side by side tend to lie alike. The model's boxes serve only while the analyst vouches for none."""
    if (boxes := index.boxes) is None:
        return None
    is_own = boxes.labels == index.classes.find(class_name)
    rows = np.flatnonzero(is_own & boxes.are(*EXAMPLE_STATUSES))
    if not len(rows):
        rows = np.flatnonzero(is_own & boxes.is_open & ~boxes.is_candidate)
    distances = np.linalg.norm(boxes.centres[rows] - (sketch.x, sketch.y), axis=1)
    found = index.review.detections([int(boxes.fids[rows[distances.argmin()]])] if len(rows) else [])
    return index.review.ground.box(found[0].geometry) if found else None
