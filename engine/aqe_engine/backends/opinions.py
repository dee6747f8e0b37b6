"""The interface between a second look and the rest of the engine."""

from collections.abc import Callable

import numpy as np

from aqe_engine.geometry.boxes import Array

LookBackend = Callable[[Array, Array], Array]
"""Takes (n, C, C, 3) chips and their boxes' (n, 2) sides in pixels to `opinions`. Any number of threads may call it."""


def opinions(packed: Array, classes: int) -> Array:
    """Return a record for each row of a second look's one output.

    `box` is from the centre of the chip's box and along its axes. `fronts` are the chances that the front lies 0, 1, 2
    or 3 quarter turns on from its theta.
    """
    fields = [("box", "f4", 5), ("sigma_rad", "f4"), ("fronts", "f4", 4), ("scores", "f4", (classes,))]
    features = packed.shape[1] - np.dtype(fields).itemsize // 4
    return np.ascontiguousarray(packed, np.float32).view([*fields, ("features", "f4", (features,))])[:, 0]
