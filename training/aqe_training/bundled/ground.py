"""Ordinary ground as background: a mountain valley and suburbs, less the places that hold or may hold an object.

`ground.csv` is model-labelled. A language model looked at a chip of each box that the first `fast` scored over 0.17 in
the valley, and of each over 0.2 in the suburbs but for vehicles and pools. It lists what was, or might be, real.
"""

import csv
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array, corners
from aqe_training.labels.picture import own_grid
from aqe_training.labels.windows import cut, without
from aqe_training.sample import Checked, Sample

_GROUPS = {
    "vehicles": ("small-vehicle", "large-vehicle"),
    "pitches": ("tennis-court", "basketball-court", "soccer-ball-field", "ground-track-field", "baseball-diamond"),
}
_UNCHECKED_IN_VALLEY = {"bridge"}
_UNCHECKED_IN_SUBURBS = {*_GROUPS["vehicles"], "swimming-pool"}
_DOUBT_PX = 6  # round a box that may be an object
_WINDOW_PX = 1024

Row = dict[str, str]


def ordinary_ground(data: Path, classes: Sequence[str]) -> list[Sample]:
    with (resources.files(__package__) / "ground.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    valley = _sample(data / "countryside" / "valley.tif", set(classes) - _UNCHECKED_IN_VALLEY, rows)
    tiles = sorted((data / "suburbs").glob("*.webp"))
    suburbs = [_sample(tile, set(classes) - _UNCHECKED_IN_SUBURBS, rows) for tile in tiles]
    return [*cut(valley, _WINDOW_PX, context_px=0), *suburbs]


def background(image: Path, classes: frozenset[str]) -> Sample:
    """Return an image that holds nothing of `classes`."""
    with own_grid(image) as scene:
        window = (0, 0, scene.width, scene.height)
    checked = (Checked(shapely.box(*window), classes),)
    return Sample(
        image.stem, image.stem, scene.path, None, window, np.zeros((0, 5)), np.zeros(0, str), np.zeros(0, bool), checked
    )


def _sample(image: Path, classes: set[str], rows: list[Row]) -> Sample:
    empty = background(image, frozenset(classes))
    rows = [row for row in rows if row["image"] == image.stem]
    objects = [row for row in rows if row["verdict"] == "object"]
    doubts = [
        (row, name) for row in rows if row not in objects for name in _GROUPS.get(row["classes"], [row["classes"]])
    ]
    doubtful = shapely.buffer(shapely.polygons(corners(_boxes([row for row, _ in doubts]))), _DOUBT_PX, quad_segs=1)
    return replace(
        empty,
        boxes=_boxes(objects),
        names=np.array([row["classes"] for row in objects], str),
        difficult=np.zeros(len(objects), bool),
        checked=without(empty.checked, doubtful, np.array([name for _, name in doubts], str)),
    )


def _boxes(rows: list[Row]) -> Array:
    return np.array([[row[key] for key in ("x", "y", "w", "h", "theta")] for row in rows], float).reshape(-1, 5)
