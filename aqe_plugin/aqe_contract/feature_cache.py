"""The folder through which `aqe describe` hands the features of a review's boxes to the plugin.

It holds parts, each a `.npy` file with the fields `key` and `features`. A part is whole once it is there.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

REQUEST = np.dtype([("key", "<u8"), ("run", "<i4"), ("corners", "<f8", (4, 2))])
"""A box to describe, in the review's CRS. Its key stands for both the corners and the imagery."""


def part_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.part.npy"))


def read_part(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")
