"""Suppression by ProbIoU (Murrugarra-Llerena et al., 2021), which is what models from Ultralytics expect."""

import numpy as np
import shapely

from aqe_engine.geometry.boxes import CENTRE, Array, envelopes, half_sides


def prob_iou(a: Array, b: Array) -> Array:
    """Return one minus the Hellinger distance between the Gaussians that fit each pair of (n, 5) boxes."""
    first = _covariances(a)
    second = _covariances(b)
    mean = (first + second) / 2
    apart = a[:, CENTRE] - b[:, CENTRE]
    distance = np.einsum("ni,nij,nj->n", apart, np.linalg.inv(mean), apart)
    likeness = (np.linalg.det(first) * np.linalg.det(second)) ** 0.25 / np.sqrt(np.linalg.det(mean))
    return 1 - np.sqrt((1 - likeness * np.exp(-distance / 8)).clip(0))


def fast_nms(boxes: Array, scores: Array, labels: Array, max_iou: float) -> Array:
    """Tell which boxes have no better one of their class, kept or not, with a ProbIoU of `max_iou` or more.

    Of two with equal scores, the earlier is the better. Boxes that do not touch are taken to differ.
    """
    bounds = shapely.box(*envelopes(boxes).T)
    rival, box = shapely.STRtree(bounds).query(bounds)
    is_better = (scores[rival] > scores[box]) | ((scores[rival] == scores[box]) & (rival < box))
    is_pair = is_better & (labels[rival] == labels[box])
    rival = rival[is_pair]
    box = box[is_pair]
    is_kept = np.ones(len(boxes), bool)
    is_kept[box[prob_iou(boxes[rival], boxes[box]) >= max_iou]] = False
    return is_kept


def _covariances(boxes: Array) -> Array:
    halves = half_sides(boxes.astype(float))
    return halves.mT @ halves / 3
