"""Counts of boxes, from which the histogram, the progress and the estimate of errors all follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from aqe_plugin.review.core.records import UNREVIEWED, Row
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.tables import Tables

BIN_DEG = 0.5
DOUBTFUL_SHARE = 0.2


class Kind(NamedTuple):
    """Boxes that count alike. `sigma_deg` is the lower edge of their bin, or None if they have no angle to doubt."""

    class_name: str
    status: str
    run: int
    sigma_deg: float | None

    def passes(self, cut_deg: float) -> bool:
        return (self.sigma_deg or 0) >= cut_deg


class Tally:
    def __init__(self, review: Review, tables: Tables, where: str, values: Iterable[Any]) -> None:
        self._review = review
        self._counts: Counter[Kind] = Counter()
        cursor = tables.database.cursor()
        cursor.row_factory = None
        sql = f"SELECT class, status, run, CAST(angle_sigma_deg / ? AS INTEGER) * ? FROM detections WHERE {where}"  # nosec B608
        # Twice as fast as GROUP BY, which sorts every row.
        for group, boxes in Counter(cursor.execute(sql, [BIN_DEG, BIN_DEG, *values])).items():
            self.add(dict(zip(("class", "status", "run", "angle_sigma_deg"), group)), boxes)

    def add(self, row: Row, boxes: int) -> None:
        sigma_deg = self._review.sigma_deg(row)
        edge_deg = None if sigma_deg is None else sigma_deg // BIN_DEG * BIN_DEG
        self._counts[Kind(row["class"] or "", row["status"], self._review.run_of(row).number, edge_deg)] += boxes

    def classes(self) -> set[str]:
        return {kind.class_name for kind in +self._counts if kind.class_name}

    def histogram(self, class_name: str | None, status: str | None) -> Counter[float]:
        """Return the number of boxes by the lower edge of their bin."""
        bins: Counter[float] = Counter()
        for kind, boxes in self._of(class_name):
            if kind.sigma_deg is not None and status in (None, kind.status):
                bins[kind.sigma_deg] += boxes
        return bins

    def count(self, class_name: str | None, status: str | None, cut_deg: float) -> int:
        return sum(n for kind, n in self._of(class_name) if status in (None, kind.status) and kind.passes(cut_deg))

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
            boxes * self._review.runs[kind.run].error_share(kind.sigma_deg + BIN_DEG / 2)
            for kind, boxes in self._of(class_name)
            if kind.status == UNREVIEWED and kind.sigma_deg is not None and kind.passes(cut_deg)
        )

    def _of(self, class_name: str | None) -> list[tuple[Kind, int]]:
        return [(kind, boxes) for kind, boxes in self._counts.items() if class_name in (None, kind.class_name)]
