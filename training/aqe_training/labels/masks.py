"""The box round an object that is given as a mask."""

import numpy as np

from aqe_engine.geometry.boxes import Array, from_corners
from aqe_training.labels.annotation import turned


def box_round_runs(starts: Array, stops: Array, height: int) -> list[float]:
    """Return the corners of the box round runs of pixels, which are counted down each column from the left."""
    first_x, first_y = np.divmod(starts, height)
    last_x, last_y = np.divmod(stops - 1, height)
    wraps = last_x > first_x
    bottom = np.full(wraps.sum(), height - 1)
    xs = np.concatenate([first_x, last_x, first_x[wraps], last_x[wraps] - 1, first_x[wraps] + 1, last_x[wraps]])
    ys = np.concatenate([first_y, last_y, bottom, bottom, 0 * bottom, 0 * bottom])
    cx, cy, w, h, angle = from_corners(np.column_stack([xs, ys])[None] + 0.5)[0]
    # The outermost pixels' centres lie half a pixel inside an upright edge, and almost on a slanting one.
    margin = 1 if abs(np.sin(2 * angle)) < 0.01 else 0
    return turned(cx, cy, w + margin, h + margin, angle)
