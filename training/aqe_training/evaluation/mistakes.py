"""The worst mistakes of an evaluation, as pictures."""

import base64
import math
from collections import Counter
from typing import NamedTuple

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array, corners, envelopes
from aqe_engine.geometry.overlap import rotated_iou
from aqe_training.evaluation.figures import GROSS_ERROR_DEG, Evaluation, angle_errors_deg
from aqe_training.evaluation.matching import FALSE

_PER_KIND = 12
_PICTURE_PX = 224
_MIN_WINDOW_PX = 64
_CONTEXT = 1.8


class Mistake(NamedTuple):
    """A JPEG as base64, and the outlines over it as (n, 4, 2) percentages of its side."""

    title: str
    detail: str
    source: str
    jpeg: str
    labelled: Array
    found: Array


def worst_mistakes(evaluation: Evaluation) -> dict[str, list[Mistake]]:
    """Return pictures under their headings. They vary in class and image, as one fault tends to repeat itself."""
    false = evaluation.shown[evaluation.shown["at50"] == FALSE]
    missed = evaluation.targets[evaluation.targets["score"] < evaluation.min_score]
    widths, heights = missed["box"].T[2:4]
    order = np.lexsort((-widths * heights, missed["score"]))
    missed = missed[order]
    errors_deg = angle_errors_deg(evaluation.angled)
    turned = evaluation.angled[np.argsort(-errors_deg)[: (errors_deg > GROSS_ERROR_DEG).sum()]]

    def wrong(row: Array) -> str:
        is_same_sample = evaluation.targets["sample"] == row["sample"]
        others = evaluation.targets[is_same_sample]
        same_object = others["label"][rotated_iou(others["box"], row["box"][None]) > 0.5]
        if not len(same_object):
            return f"score {row['score']:.2f}"
        cause = (
            "a duplicate or a loose fit"
            if row["label"] in same_object
            else f"labelled {evaluation.classes[same_object[0]]}"
        )
        return f"score {row['score']:.2f}, {cause}"

    def miss(row: Array) -> str:
        return f"scored only {row['score']:.2f}" if row["score"] else "not found"

    def turn(row: Array) -> str:
        sigma = f", σ {math.degrees(row['sigma_rad']):.1f}°" if np.isfinite(row["sigma_rad"]) else ""
        return f"{angle_errors_deg(row[None])[0]:.0f}° off{sigma}"

    return {
        "Surest false boxes": [_picture(evaluation, row, wrong(row)) for row in _varied(false)],
        "Largest missed objects": [_picture(evaluation, row, miss(row)) for row in _varied(missed)],
        "Worst angles": [_picture(evaluation, row, turn(row)) for row in _varied(turned)],
    }


def _varied(rows: Array) -> Array:
    """Return the first rows, with repeats of a class in one image, and then of a class, put back."""
    pairs = Counter[tuple[int, int]]()
    labels = Counter[int]()
    repeats = []
    for sample, label in rows[["sample", "label"]].tolist():
        repeats.append((pairs[sample, label], labels[label] // 2 if not pairs[sample, label] else 0))
        labels[label] += not pairs[sample, label]
        pairs[sample, label] += 1
    return rows[sorted(sorted(range(len(rows)), key=repeats.__getitem__)[:_PER_KIND])]


def _picture(evaluation: Evaluation, row: Array, detail: str) -> Mistake:
    sample = evaluation.samples[int(row["sample"])]
    box = row["box"]
    side = max(_MIN_WINDOW_PX, math.ceil(_CONTEXT * np.ptp(corners(box), axis=0).max()))
    origin = (box[:2] - side / 2).round()
    left, top = map(int, origin + sample.window[:2])
    with sample.scene() as scene:
        pixels = scene.read(left, top, side, side)
    how = cv2.INTER_AREA if side > _PICTURE_PX else cv2.INTER_CUBIC
    jpeg = cv2.imencode(".jpg", cv2.resize(pixels[..., ::-1], (_PICTURE_PX,) * 2, interpolation=how))[1]

    def outlines(rows: Array) -> Array:
        """Of the rows of this class that touch the box: enough to see what went wrong, and no clutter."""
        is_same_sample = rows["sample"] == row["sample"]
        is_same_class = rows["label"] == row["label"]
        boxes = rows["box"][is_same_sample & is_same_class]
        bounds = envelopes(boxes)
        around = envelopes(box)
        is_near = ((bounds[:, :2] < around[2:]) & (bounds[:, 2:] > around[:2])).all(1)
        return (corners(boxes[is_near]) - origin) * 100 / side

    name = evaluation.classes[row["label"]]
    text = base64.b64encode(jpeg.tobytes()).decode()
    return Mistake(name, detail, sample.name, text, outlines(evaluation.targets), outlines(evaluation.shown))
