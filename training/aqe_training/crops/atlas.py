"""Many samples decoded into one large picture, edge to edge, so that a crop anywhere is full."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import rasterio.features
import shapely
import torch
from affine import Affine

from aqe_contract.classes import class_key
from aqe_engine.devices import cores
from aqe_engine.geometry.boxes import CENTRE, Array
from aqe_engine.models.card import Card
from aqe_training.sample import Sample

COVERAGE_PX = 4
_GROUND_STEP_PX = 32


class Atlas:
    """The pixels and the checked ground of `samples` on a device, and their objects, in the atlas's pixels.

    `coverage` holds, for every 4 x 4 pixels, a row of `checked_classes`; row 0 is ground that nobody checked.
    `ground` holds evenly spaced points that are not black.
    """

    def __init__(self, samples: Sequence[Sample], card: Card, device: torch.device) -> None:
        self._labels = {class_key(name): label for label, name in enumerate(card.names)}
        self.sizes = np.array([sample.window[2:] for sample in samples])
        self.origins, (width, height) = _pack_shelves(-(-self.sizes // COVERAGE_PX) * COVERAGE_PX)
        self.size = (width, height)
        self.pixels = torch.zeros(height, width, 3, dtype=torch.uint8, device=device)
        self.coverage = torch.zeros(height // COVERAGE_PX, width // COVERAGE_PX, dtype=torch.int16, device=device)

        class_sets = {frozenset[str](): 0}
        ground = []
        with ThreadPoolExecutor(cores()) as pool:
            for sample, (x, y), pixels in zip(samples, self.origins, pool.map(Sample.pixels, samples), strict=True):
                _paste(self.pixels, pixels, x, y)
                _paste(self.coverage, _coverage(sample, class_sets), x // COVERAGE_PX, y // COVERAGE_PX)
                has_imagery = pixels[::_GROUND_STEP_PX, ::_GROUND_STEP_PX].any(2)
                has_imagery[0, 0] |= not has_imagery.any()
                ground.append(np.argwhere(has_imagery)[:, ::-1] * _GROUND_STEP_PX + (x, y))
        self.ground = np.concatenate(ground)
        table = [[key in names for key in self._labels] for names in class_sets]
        self.checked_classes = torch.tensor(table, device=device)

        owners = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])
        names, spelling = np.unique(np.concatenate([sample.names for sample in samples]), return_inverse=True)
        labels = np.array([self._labels.get(class_key(name), -1) for name in names], int)[spelling]
        boxes = np.concatenate([sample.boxes for sample in samples]).astype(float)
        is_inside = ((boxes[:, CENTRE] >= 0) & (boxes[:, CENTRE] < self.sizes[owners])).all(1)
        boxes[:, CENTRE] += self.origins[owners]
        is_known = (labels >= 0) & is_inside
        self.boxes = boxes[is_known]
        self.labels = labels[is_known]
        self.owners = owners[is_known]
        self.difficult = np.concatenate([sample.difficult for sample in samples])[is_known]
        flags = [np.zeros(len(each.boxes), bool) if each.has_front is None else each.has_front for each in samples]
        self.has_front = np.concatenate(flags)[is_known]
        self.centres = shapely.STRtree(shapely.points(self.boxes[:, CENTRE]))


def _pack_shelves(sizes: Array) -> tuple[Array, tuple[int, int]]:
    """Pack rectangles in rows, tallest first; return their origins and the size of the whole."""
    widths, heights = sizes.T
    limit = max(widths.max(), math.sqrt((widths * heights).sum()))
    origins = np.zeros_like(sizes)
    x = top = bottom = right = 0
    for index in np.argsort(-heights, kind="stable"):
        if x >= limit:
            x = 0
            top = bottom
        origins[index] = x, top
        x += widths[index]
        right = max(right, x)
        bottom = max(bottom, top + heights[index])
    return origins, (int(right), int(bottom))


def _coverage(sample: Sample, class_sets: dict[frozenset[str], int]) -> Array:
    """Return the number of the set of classes that each spot is checked for, adding new sets to `class_sets`."""
    _, _, width, height = sample.window
    coverage = np.zeros((math.ceil(height / COVERAGE_PX), math.ceil(width / COVERAGE_PX)), np.int16)
    for area, classes in sample.checked:
        if area.covers(shapely.box(0, 0, width, height)):
            inside = np.ones(coverage.shape, bool)
        else:
            inside = rasterio.features.geometry_mask([area], coverage.shape, Affine.scale(COVERAGE_PX), invert=True)
        keys = frozenset(map(class_key, classes))
        joined = np.array(
            [class_sets.setdefault(names | keys, len(class_sets)) for names in _used(class_sets, coverage)]
        )
        coverage[inside] = joined[coverage[inside]]
    return coverage


def _used(class_sets: dict[frozenset[str], int], coverage: Array) -> list[frozenset[str]]:
    """Return the sets by number, with those that `coverage` does not use emptied, so that no new set is idle."""
    counts = np.bincount(coverage.ravel(), minlength=len(class_sets))
    return [names if count else frozenset() for names, count in zip(class_sets, counts, strict=True)]


def _paste(target: torch.Tensor, part: Array, x: int, y: int) -> None:
    target[y : y + part.shape[0], x : x + part.shape[1]] = torch.from_numpy(part).to(target.device)
