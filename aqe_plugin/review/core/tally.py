"""The counts behind the histogram and the progress."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aqe_plugin.aqe_contract.learning import NO_CLASS
from aqe_plugin.aqe_contract.mistakes import EVEN_CHANCE, WORTH_A_LOOK, Mistakes, expected_mistakes, mistake_chances
from aqe_plugin.aqe_contract.schema import EXAMPLE_STATUSES, REJECTED, UNREVIEWED
from aqe_plugin.review.core.boxes import GONE, Array, Boxes, ClassLabels

BIN_DEG = 0.5
DOUBTFUL_SHARE = 0.2
_GREATEST_SIGMA_DEG = 360


class Outlook(NamedTuple):
    """Numbers of boxes, and the mistakes that are left if confidence decides all those that the analyst has not."""

    decided: int
    waiting: int
    worth_a_look: int
    suggested: int
    is_finished: bool
    mistakes: Mistakes


@dataclass(frozen=True, eq=False)
class Tally:
    """It counts the boxes in an area. A class or a status of None means any."""

    boxes: Boxes
    classes: ClassLabels
    is_in_area: Array

    def having(self, class_name: str | None, status: str | None) -> Array:
        """Tell of each box, detection or candidate, whether it counts."""
        counts = self.is_in_area & (~self.boxes.are(GONE) if status is None else self.boxes.are(status))
        return counts if class_name is None else counts & (self.boxes.labels == self.classes.find(class_name))

    def count(self, class_name: str | None, status: str | None, cut_deg: float) -> int:
        """Return the number of detections whose σ reaches the cut."""
        counts = self.having(class_name, status) & ~self.boxes.is_candidate
        return int(np.count_nonzero(counts & (self.boxes.sigmas_deg >= cut_deg) if cut_deg else counts))

    def histogram(self, class_name: str | None, status: str | None) -> Counter[float]:
        """Return the number of detections by the lower edge of their bin of σ."""
        sigmas_deg = self.boxes.sigmas_deg
        counts = self.having(class_name, status) & ~self.boxes.is_candidate & (sigmas_deg >= 0)
        bins = np.bincount((sigmas_deg[counts].clip(0, _GREATEST_SIGMA_DEG) / BIN_DEG).astype(int))
        return Counter({place * BIN_DEG: boxes for place, boxes in enumerate(bins.tolist()) if boxes})

    def doubtful_cut_deg(self, class_name: str | None) -> float:
        """Return the highest cut that leaves at least the most doubtful fifth of the boxes."""
        bins = self.histogram(class_name, None)
        wanted = DOUBTFUL_SHARE * sum(bins.values())
        for edge_deg in sorted(bins, reverse=True):
            wanted -= bins[edge_deg]
            if wanted <= 0:
                return edge_deg
        return 0.0

    def outlook(self, class_name: str | None) -> Outlook:
        boxes = self.boxes
        counts = self.having(class_name, None)
        rows = np.flatnonzero(counts & boxes.is_open)
        confidences = boxes.confidences[rows]
        turned_chances = boxes.turned_chances[rows]
        is_waiting = boxes.are(UNREVIEWED)[rows]
        is_doubtful = mistake_chances(confidences, turned_chances) >= WORTH_A_LOOK
        # Boxes that are finished stay where they were put, whatever has been learnt since.
        is_shown = np.where(is_waiting, confidences >= EVEN_CHANCE, ~boxes.is_candidate[rows])
        return Outlook(
            decided=int(np.count_nonzero(counts & boxes.are(REJECTED, *EXAMPLE_STATUSES))),
            waiting=int(np.count_nonzero(is_waiting)),
            worth_a_look=int(np.count_nonzero(is_waiting & is_doubtful)),
            suggested=int(np.count_nonzero(is_waiting & (boxes.suggestions[rows] != NO_CLASS))),
            is_finished=not is_waiting.all(),
            mistakes=expected_mistakes(confidences, turned_chances, is_shown),
        )
