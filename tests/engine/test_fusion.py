"""Size limits, the averaging of an object's boxes, and `--thorough`."""

import math

import numpy as np
import pytest

import aqe_engine
from aqe_engine.backends.candidates import candidates
from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.inference.postprocessing import PostProcessor
from aqe_engine.inference.tta import AUGMENTATIONS, merge_augmented
from aqe_engine.models.card import Card, ObjectClass
from support.places import SAMPLE

CARD = Card(name="tanks", classes=(ObjectClass("tank", length_m=(3, 100)), ObjectClass("shed")))
POSTPROCESSOR = PostProcessor(CARD, 0.3, 0.5)


def found(*rows):
    return np.array([(*row, 0) for row in rows], DETECTION)


def test_size_limits_are_in_metres_and_need_a_resolution():
    boxes = found(*(([0, 0, 2, side, 0], label, 0.9, 0.1) for side in (5, 7, 199, 201) for label in (0, 1)))
    kept = POSTPROCESSOR.plausible(boxes)
    assert kept["box"][kept["label"] == 0, 3].tolist() == [7, 199]
    assert (kept["label"] == 1).sum() == 4
    assert len(PostProcessor(CARD, 0.3, None).plausible(boxes)) == 8


def test_boxes_are_averaged_by_certainty_whichever_way_they_are_spelt():
    sure, unsure = ([0, 0, 40, 10, 0.0], 0, 0.8, 0.01), ([5, 0, 10, 45, math.pi / 2 + 0.05], 0, 0.8, 0.02)
    weak, astray = ([2, 1, 40, 10, 0.0], 0, 0.4, 0.001), ([22, 0, 40, 10, 0.0], 0, 0.7, 0.001)
    (box,) = POSTPROCESSOR.fuse(found(unsure, weak, sure, astray))
    assert box["box"] == pytest.approx([1, 0, 41, 10, 0.01])  # weights of 4 to 1
    assert box["score"] == pytest.approx(0.8)


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_an_augmentation_is_undone_exactly(augmentation):
    pixels = np.zeros((1, 160, 224, 3), np.uint8)
    pixels[0, 40:50, 30:40] = pixels[0, 60:70, 70:80] = 255
    seen = augmentation.apply(pixels)
    y, x = np.mgrid[: seen.shape[1], : seen.shape[2]] + 0.5
    (xx, xy), (_, yy) = np.cov(x.ravel(), y.ravel(), aweights=seen[0, ..., 0].ravel())
    centre = [np.average(axis, weights=seen[0, ..., 0]) for axis in (x, y)]
    box = [*centre, 10 * augmentation.scale, 5 * augmentation.scale, math.atan2(2 * xy, xx - yy) / 2]
    proposed = candidates(np.zeros(1), np.array([box]), scores=np.ones((1, 2)))
    augmentation.undo(proposed, seen.shape)
    *place, theta = proposed["box"][0]
    assert [*proposed["anchor"][0], *place] == pytest.approx([55, 55, 55, 55, 10, 5], abs=0.1)
    assert theta % math.pi == pytest.approx(math.atan2(20, 40), abs=0.01)


def test_what_is_found_in_one_copy_alone_scores_less():
    agreed, lone = ([0, 0, 40, 10, 0], 0, 0.8, 0.1), ([99, 0, 40, 10, 0], 0, 0.8, 0.1)
    merged = merge_augmented([found(agreed, lone), *[found(agreed)] * 3], POSTPROCESSOR, 0.3)
    assert merged["score"] == pytest.approx([0.8, 0.5])


def test_thorough_keeps_the_small_cars():
    plain, thorough = (aqe_engine.detect(SAMPLE, thorough=flag) for flag in (False, True))
    sure = plain[plain.score > 0.34]
    assert len(sure) > 20
    assert sure.centroid.within(thorough.union_all()).mean() > 0.9
    assert not plain.geom_equals(thorough, align=True).any()
