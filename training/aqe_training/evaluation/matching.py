"""Pairing one sample's detections with its labels, by the rules of the PASCAL VOC and DOTA benchmarks."""

import numpy as np
import shapely

from aqe_contract.classes import class_key
from aqe_engine.geometry.boxes import Array, corners, envelopes
from aqe_engine.geometry.overlap import shared_area
from aqe_training.sample import Sample

HIT = 1
FALSE = 0
IGNORED = -1

OUTCOME = np.dtype(
    [
        ("sample", "i4"),
        ("label", "i4"),
        ("box", "f8", 5),
        ("score", "f4"),
        ("sigma_rad", "f4"),
        ("front", "f4"),
        ("at30", "i1"),
        ("at50", "i1"),
        ("at75", "i1"),
        ("truth", "f8", 5),
        ("truth_has_front", "?"),
    ]
)
"""A detection that can be judged: HIT, FALSE or IGNORED at each IoU and, for a hit, the labelled box."""

TARGET = np.dtype([("sample", "i4"), ("label", "i4"), ("box", "f8", 5), ("score", "f4")])
"""A label that counts, and the score of the detection that hit it, or 0."""


def match(sample: Sample, detections: Array, labels: dict[str, int]) -> tuple[Array, Array]:
    """Return outcomes and targets. `labels` numbers the classes by their `class_key`, the model's own first.

    A detection is judged only on ground checked for its class or on a labelled box of its class.
    """
    detections = detections[np.argsort(-detections["score"], kind="stable")]
    spellings, which = np.unique(sample.names, return_inverse=True)
    truth_labels = np.array([labels[class_key(name)] for name in spellings], int)[which]
    outlines = shapely.convex_hull(
        shapely.linestrings(corners(sample.boxes) if sample.outlines is None else sample.outlines)
    )

    found, truth = shapely.STRtree(outlines).query(shapely.box(*envelopes(detections["box"]).T))
    is_same_class = detections["label"][found] == truth_labels[truth]
    found = found[is_same_class]
    truth = truth[is_same_class]
    iou = _iou(detections["box"][found], sample.boxes[truth], outlines[truth])
    rising = np.argsort(iou, kind="stable")
    best = np.zeros(len(detections))
    partner = np.zeros(len(detections), int)
    best[found[rising]] = iou[rising]
    partner[found[rising]] = truth[rising]

    outcomes = np.zeros(len(detections), OUTCOME)
    for field in ("label", "box", "score", "sigma_rad", "front"):
        outcomes[field] = detections[field]
    for field, threshold in (("at30", 0.3), ("at50", 0.5), ("at75", 0.75)):
        near = np.flatnonzero(best > threshold)
        outcomes[field][near[np.unique(partner[near], return_index=True)[1]]] = HIT
        outcomes[field][near[sample.difficult[partner[near]]]] = IGNORED
    is_hit = outcomes["at50"] == HIT
    outcomes["truth"][is_hit] = sample.boxes[partner[is_hit]]
    outcomes["truth_has_front"][is_hit] = sample.fronts()[partner[is_hit]]

    targets = np.zeros(len(sample.boxes), TARGET)
    targets["label"] = truth_labels
    targets["box"] = sample.boxes
    targets["score"][partner[is_hit]] = outcomes["score"][is_hit]

    is_judged = (best > 0.5) | _is_checked(detections, sample, labels)
    found, truth = found[~is_judged[found]], truth[~is_judged[found]]
    is_judged[found[shapely.intersects_xy(outlines[truth], *detections["box"][found, :2].T)]] = True
    return outcomes[is_judged], targets[~sample.difficult]


def _iou(boxes: Array, truth_boxes: Array, outlines: Array) -> Array:
    """Return each pair's IoU, exact if over a half. Clipping polygons is slow, so rectangles serve if they can."""
    areas = shapely.area(outlines)
    shared = shared_area(boxes, truth_boxes)
    both = boxes[:, 2] * boxes[:, 3] + areas
    is_open = (3 * shared > both) & (areas < 0.9999 * truth_boxes[:, 2] * truth_boxes[:, 3])
    shared[is_open] = shapely.area(shapely.intersection(shapely.polygons(corners(boxes[is_open])), outlines[is_open]))
    return shared / np.maximum(both - shared, 1e-9)


def _is_checked(detections: Array, sample: Sample, labels: dict[str, int]) -> Array:
    is_checked = np.zeros(len(detections), bool)
    for area, classes in sample.checked:
        is_covered = np.isin(detections["label"], [labels.get(class_key(name), -1) for name in classes])
        is_checked[is_covered] |= shapely.intersects_xy(area, *detections["box"][is_covered, :2].T)
    return is_checked
