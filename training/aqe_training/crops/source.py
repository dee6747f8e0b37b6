"""The batch for any step of a run. It depends only on the seed and the step, so a resumed run sees the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.models.card import Card
from aqe_training.config import CropConfig
from aqe_training.crops.atlas import COVERAGE_PX, Atlas
from aqe_training.crops.batch import CHECKED_STRIDE_PX, Batch, upload
from aqe_training.crops.colour import recoloured
from aqe_training.crops.degradation import degraded
from aqe_training.crops.placement import Placements, object_weights, objects_in, place_crops
from aqe_training.sample import Sample

_BYTES_A_PIXEL = 3.5
_EPOCHS_AN_ATLAS = 3  # of a data set too large to hold: fewer would spend the time decoding


@dataclass
class Crops:
    """Cuts batches from `samples`, holding as many at a time as `config.memory_gb` allows. Labels follow `card`."""

    samples: Sequence[Sample]
    card: Card
    config: CropConfig
    device: torch.device
    seed: int = 0

    def __post_init__(self) -> None:
        self._areas = np.array([sample.window[2] * sample.window[3] for sample in self.samples])
        self.steps_an_epoch = float(self._areas.sum()) / (self.config.batch * self.config.size_px**2)
        self._held_share = self.config.memory_gb * 1e9 / (_BYTES_A_PIXEL * self._areas.sum())
        self._is_round = np.array([each.round for each in self.card.classes])
        self._held: tuple[int, int] | None = None

    def batch(self, step: int) -> Batch:
        self._hold(step)
        random = np.random.default_rng([self.seed, step])
        torch.manual_seed(random.integers(2**62))
        placements = place_crops(self._atlas, self._weights, self.config, random)
        pixels = self._resample(placements)
        if self.config.recolour:
            pixels = recoloured(pixels, random)
            if self.config.degrade:
                pixels = degraded(pixels, random)
        found, rows, crops = objects_in(self._atlas, placements, self.config.size_px, self._is_round)
        columns = found, self._atlas.labels[rows], crops, self._atlas.has_front[rows]
        boxes, labels, images, has_front = (upload(each, self.device) for each in columns)
        pixels = pixels.permute(0, 2, 3, 1).contiguous().mul_(255).round_()
        return Batch(pixels, boxes, labels, images, self._checked(placements), has_front)

    def _hold(self, step: int) -> None:
        steps_an_atlas = max(1, int(_EPOCHS_AN_ATLAS * self.steps_an_epoch * self._held_share))
        # Data that fits is laid out alike under every seed, so that runs can share it by changing `seed`.
        part = (0, 0) if self._held_share >= 1 else (self.seed, step // steps_an_atlas)
        if part != self._held:
            order = np.random.default_rng([*part, 1]).permutation(len(self.samples))
            count = max(1, int((self._areas[order].cumsum() <= self._held_share * self._areas.sum()).sum()))
            self.__dict__.pop("_atlas", None)  # free the old one first
            self._atlas = Atlas([self.samples[index] for index in order[:count].tolist()], self.card, self.device)
            self._weights = object_weights(self._atlas)
            self._held = part

    def _resample(self, placements: Placements) -> Tensor:
        """Return (N, 3, S, S) crops from 0 to 1. Only the window under each is ever converted to float."""
        size = self.config.size_px
        atlas = self._atlas.pixels
        bounds = placements.bounds(size)
        top_left, bottom_right = np.hsplit(bounds, 2)
        starts = np.floor(top_left - 1).clip(0).astype(int)
        ends = np.minimum(np.ceil(bottom_right + 1), self._atlas.size).astype(int)
        half = (ends - starts) / 2
        in_window = Placements((placements.centres - starts) / half - 1, placements.matrices / half[..., None])
        grids = self._grid(in_window, size, 1)
        crops = [
            F.grid_sample(atlas[None, y0:y1, x0:x1].permute(0, 3, 1, 2).float(), grid[None], align_corners=False)
            for (x0, y0), (x1, y1), grid in zip(starts.tolist(), ends.tolist(), grids, strict=True)
        ]
        return torch.cat(crops).div_(255)

    def _checked(self, placements: Placements) -> Tensor:
        coverage = self._atlas.coverage
        grid = self._grid(placements, self.config.size_px, CHECKED_STRIDE_PX)
        column, row = (grid / COVERAGE_PX).floor().long().unbind(-1)
        at_row = row.clamp(0, coverage.shape[0] - 1)
        at_column = column.clamp(0, coverage.shape[1] - 1)
        return self._atlas.checked_classes[
            coverage[at_row, at_column].long() * ((row == at_row) & (column == at_column))
        ]

    def _grid(self, placements: Placements, size: int, stride: int) -> Tensor:
        """Return (N, cells, cells, 2): where the centre of each cell of each crop falls."""
        centres, matrices = (upload(each, self.device)[:, None, None] for each in placements)
        offsets = (torch.arange(size // stride, device=self.device) + 0.5) * stride - size / 2
        return (centres + matrices[..., 0] * offsets[:, None]) + matrices[..., 1] * offsets[:, None, None]
