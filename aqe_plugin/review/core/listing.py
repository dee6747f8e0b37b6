"""Which boxes the queue holds and in what order, and the counts behind the histogram and the progress."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple, Protocol

import numpy as np
from qgis.core import QgsGeometry

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import UNREVIEWED
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import Tables
from aqe_plugin.shapes import Area

BIN_DEG = 0.5
DOUBTFUL_SHARE = 0.2


@dataclass(frozen=True)
class Filter:
    """None means any class, status or place; for `cut_deg`, the least σ, it means the doubtful fifth."""

    by_score: bool = False
    class_name: str | None = None
    status: str | None = UNREVIEWED
    area_wkt: str | None = None
    cut_deg: float | None = None

    def area(self) -> Area | None:
        return Area(QgsGeometry.fromWkt(self.area_wkt)) if self.area_wkt else None

    def ranking(self) -> Ranking:
        return LOWEST_SCORE_FIRST if self.by_score else WORST_ANGLE_FIRST


class Ranking(Protocol):
    """An order for boxes. It is called off the window's thread."""

    @property
    def fields(self) -> Sequence[str]:
        """The numeric fields that it needs besides `fid`."""

    def priorities(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a number for each box. The highest comes first, NaN last, and equals go by `fid`."""


class FieldRanking(NamedTuple):
    field: str
    highest_first: bool

    @property
    def fields(self) -> Sequence[str]:
        return [self.field]

    def priorities(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return columns[self.field] if self.highest_first else -columns[self.field]


WORST_ANGLE_FIRST = FieldRanking("angle_sigma_deg", highest_first=True)
LOWEST_SCORE_FIRST = FieldRanking("score", highest_first=False)


class Listing(NamedTuple):
    tally: Tally
    cut_deg: float
    fids: list[int]


def list_boxes(review: Review, wanted: Filter, ranking: Ranking, tally: Tally | None, stop: Event) -> Listing:
    """List the boxes that pass a filter, and count those in its area unless `tally` has done so."""
    area = wanted.area()
    with review.read(stop) as tables:
        tally = tally or Tally(review, tables, area)
        cut_deg = wanted.cut_deg
        if cut_deg is None:
            cut_deg = 0.0 if wanted.by_score else tally.doubtful_cut_deg(wanted.class_name)
        spellings = None if wanted.class_name is None else tally.classes(wanted.class_name)
        subset = queries.Subset(area, spellings, wanted.status, cut_deg)
        round_classes = list(filter(review.is_round, tally.classes()))
        columns = queries.read_columns(tables, subset, ranking.fields, round_classes)
    fids = columns["fid"]
    order = np.lexsort((fids, -ranking.priorities(columns)))
    return Listing(tally, cut_deg, fids[order].tolist())


class Group(NamedTuple):
    """Boxes that count alike. `sigma_deg` is the lower edge of their bin, or None if they have no angle to doubt."""

    class_name: str
    status: str
    run: int
    sigma_deg: float | None

    def passes(self, cut_deg: float) -> bool:
        return (self.sigma_deg or 0) >= cut_deg


class Tally:
    def __init__(self, review: Review, tables: Tables, area: Area | None) -> None:
        self._review = review
        self._counts: Counter[Group] = Counter()
        for row, boxes in queries.count_boxes(tables, area, BIN_DEG):
            self.add(row, boxes)

    def add(self, row: Row, boxes: int) -> None:
        sigma_deg = self._review.sigma_deg(row)
        edge_deg = None if sigma_deg is None else sigma_deg // BIN_DEG * BIN_DEG
        self._counts[Group(row["class"] or "", row["status"], self._review.run_of(row).number, edge_deg)] += boxes

    def classes(self, class_name: str | None = None) -> set[str]:
        """Return the class names that boxes have: all of them, or the spellings of one."""
        return {group.class_name for group, boxes in self._of(class_name) if boxes > 0 and group.class_name}

    def histogram(self, class_name: str | None, status: str | None) -> Counter[float]:
        """Return the number of boxes by the lower edge of their bin."""
        bins: Counter[float] = Counter()
        for group, boxes in self._of(class_name):
            if group.sigma_deg is not None and status in (None, group.status):
                bins[group.sigma_deg] += boxes
        return bins

    def count(self, class_name: str | None, status: str | None, cut_deg: float) -> int:
        return sum(n for group, n in self._of(class_name) if status in (None, group.status) and group.passes(cut_deg))

    def doubtful_cut_deg(self, class_name: str | None) -> float:
        """Return the highest cut that leaves at least the most doubtful fifth of the boxes."""
        bins = self.histogram(class_name, None)
        wanted = DOUBTFUL_SHARE * sum(bins.values())
        for edge_deg in sorted(bins, reverse=True):
            wanted -= bins[edge_deg]
            if wanted <= 0:
                return edge_deg
        return 0.0

    def errors_left(self, class_name: str | None, cut_deg: float) -> float:
        """Return how many unreviewed boxes above the cut are expected to be over 10° off."""
        return sum(
            boxes * self._review.runs[group.run].error_share(group.sigma_deg + BIN_DEG / 2)
            for group, boxes in self._of(class_name)
            if group.status == UNREVIEWED and group.sigma_deg is not None and group.passes(cut_deg)
        )

    def _of(self, class_name: str | None) -> list[tuple[Group, int]]:
        counts = list(self._counts.items())
        if class_name is None:
            return counts
        key = class_key(class_name)
        return [(group, boxes) for group, boxes in counts if class_key(group.class_name) == key]
