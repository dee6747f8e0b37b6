"""The rules of ICDAR2015's text localisation task (Karatzas et al., 2015), which differ from those of PASCAL VOC."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array, corners
from aqe_training.sample import Sample

_MATCHING_IOU = 0.5
_COVERED_SHARE = 0.5


class Tally(NamedTuple):
    """Counts of what is cared about. A difficult label, `###` in ICDAR's files, is a region that is not."""

    matches: int
    detections: int
    labels: int

    def scores(self) -> dict[str, float]:
        return {
            "precision": 100 * self.matches / max(self.detections, 1),
            "recall": 100 * self.matches / max(self.labels, 1),
            "f_measure": 200 * self.matches / max(self.detections + self.labels, 1),
        }

    def summary(self) -> str:
        figures = "Precision {precision:.2f}, recall {recall:.2f}, F-measure {f_measure:.2f}".format(**self.scores())
        return f"{figures}. Matches: {self.matches:,}, of {self.detections:,} boxes and {self.labels:,} labels."


def tally(samples: Sequence[Sample], found: Sequence[Array], min_score: float) -> Tally:
    """Count over all the samples at once, as the benchmark does. It knows no classes."""
    each = [_tally_one(sample, some[some["score"] >= min_score]) for sample, some in zip(samples, found, strict=True)]
    return Tally(*np.sum(each, axis=0).tolist())


def _tally_one(sample: Sample, detections: Array) -> Tally:
    """Each label in turn takes the best-scored free box that fits it."""
    best_first = np.argsort(-detections["score"], kind="stable")
    boxes = shapely.polygons(corners(detections["box"][best_first]))
    drawn = corners(sample.boxes) if sample.outlines is None else sample.outlines
    labels = shapely.make_valid(shapely.polygons(drawn))
    shared = shapely.area(shapely.intersection(labels[:, None], boxes))
    iou = shared / (shapely.area(labels)[:, None] + shapely.area(boxes) - shared)

    is_cared_for = ~(shared[sample.difficult] > _COVERED_SHARE * shapely.area(boxes)).any(0)
    is_free = is_cared_for.copy()
    for fits in iou[~sample.difficult] > _MATCHING_IOU:
        is_free[np.flatnonzero(fits & is_free)[:1]] = False
    return Tally(int((is_cared_for & ~is_free).sum()), int(is_cared_for.sum()), int((~sample.difficult).sum()))
