"""The folder through which `aqe describe` hands the features of a review's boxes to the plugin.

It holds parts, each a `.npy` file with the fields `key` and `features`. A part is whole once it is there.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

REQUEST = np.dtype([("key", "<u8"), ("run", "<i4"), ("corners", "<f8", (4, 2))])
"""A box to describe, in the review's CRS. Its key stands for both the corners and the imagery."""


def part_paths(folder: Path) -> list[Path]:
    """One that a power cut has damaged is passed over, so that its boxes are described again."""
    paths = []
    for path in sorted(folder.glob("*.part.npy")):
        with suppress(OSError, EOFError, ValueError):
            read_part(path)
            paths.append(path)
    return paths


def read_part(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")
