"""NMS-AQ against its definition, and the rotated operators against mmcv's where that is installed."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from aqe_engine.geometry.boxes import DETECTION, corners
from aqe_engine.geometry.nms import leaders, rank
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.inference.postprocessing import PostProcessor
from aqe_engine.models.card import Card, ObjectClass


def nms_aq(detections, xi=0.1, min_score=0.3):
    return PostProcessor(Card(name="boats", classes=(ObjectClass("boat"),), xi=xi), min_score, None).suppress(
        detections
    )


def crowd(seed, count, side):
    random = np.random.default_rng(seed)
    boxes = random.uniform((0, 0, 8, 4, -np.pi), (side, side, 60, 20, np.pi), (count, 5))
    return boxes, random.permutation(count) / max(1, count), random.integers(0, 3, count)


def kept(leader):
    return np.flatnonzero(leader == np.arange(len(leader))).tolist()


@given(st.integers(0, 1000), st.integers(0, 60), st.sampled_from([0.1, 0.3, 0.5]))
def test_suppression_is_greedy_within_each_class(seed, count, max_iou):
    boxes, ranks, groups = crowd(seed, count, 80)
    shapes = shapely.polygons(corners(boxes))
    iou = shapely.area(shapes[:, None] & shapes) / shapely.area(shapes[:, None] | shapes)
    clashes = (iou > max_iou) & (groups[:, None] == groups)
    expected = []
    for i in np.argsort(-ranks):
        if not clashes[i, expected].any():
            expected.append(i)
    leader = leaders(boxes, ranks, groups, max_iou)
    assert kept(leader) == sorted(expected)
    assert set(leader) == set(expected)
    assert clashes[np.arange(count), leader].all()


def test_many_crowds_far_apart_are_each_suppressed_as_they_would_be_alone():
    crowds = [crowd(seed, 60, 80) for seed in range(300)]
    alone = [60 * index + leaders(*each, 0.1) for index, each in enumerate(crowds)]
    for index, (boxes, _, _) in enumerate(crowds):
        boxes[:, :2] += np.multiply(divmod(index, 20), 256)
    together = leaders(*map(np.concatenate, zip(*crowds, strict=True)), 0.1)
    assert together.tolist() == np.concatenate(alone).tolist()


def test_a_surer_angle_beats_a_slightly_higher_score():
    rivals = np.array([([0, 0, 30, 10, 0.3], 0, 0.80, 0.40, 0), ([0, 0, 30, 10, 0], 0, 0.78, 0.02, 0)], DETECTION)
    assert rank(rivals, 0.1) == pytest.approx([0.9 * 0.80 + 0.1 * 0.60, 0.9 * 0.78 + 0.1 * 0.98])
    assert nms_aq(rivals)["score"] == pytest.approx([0.78])
    assert nms_aq(rivals, xi=0)["score"] == pytest.approx([0.80])
    assert nms_aq(rivals, xi=0.04)["score"] == pytest.approx([0.80])


def test_a_box_under_the_minimum_never_hides_one_over_it():
    rivals = np.array([([0, 0, 30, 10, 0.3], 0, 0.301, 0.40, 0), ([0, 0, 30, 10, 0], 0, 0.299, 0.02, 0)], DETECTION)
    assert nms_aq(rivals)["score"] == pytest.approx([0.301])
    assert nms_aq(rivals, min_score=0.1)["score"] == pytest.approx([0.299])


def test_a_whole_ship_beats_parts_that_score_a_little_higher():
    bow, stern = ([-300, 0, 400, 150, 0], 0, 0.7, 0.02, 0), ([300, 0, 400, 150, 0], 0, 0.7, 0.02, 0)
    ship = np.array([bow, stern, ([0, 0, 1000, 150, 0], 0, 0.6, 0.02, 0)], DETECTION)
    assert nms_aq(ship)["box"][:, 2].tolist() == [1000]


def test_a_long_ship_swallows_its_hatches_but_not_the_tug_beside_it():
    hatch, tug = ([100, 0, 120, 60, 0], 0, 0.5, 0.02, 0), ([100, 100, 120, 60, 0], 0, 0.5, 0.02, 0)
    kept_boxes = nms_aq(np.array([hatch, tug, ([0, 0, 1000, 150, 0], 0, 0.4, 0.02, 0)], DETECTION))["box"]
    assert kept_boxes[:, :2].tolist() == [[100, 100], [0, 0]]


def test_boats_moored_at_a_slant_all_stay():
    boats = np.array([([8 * i, -8 * i, 80, 10, np.pi / 4], 0, 0.9 - i / 100, 0.02, 0) for i in range(10)], DETECTION)
    assert len(nms_aq(boats)) == 10


def test_iou_and_suppression_agree_with_mmcv():
    ops = pytest.importorskip("mmcv.ops", reason="mmcv is not installed")
    import torch

    boxes, ranks, _ = crowd(0, 1500, 500)
    as_tensor, scores = torch.tensor(boxes, dtype=torch.float32), torch.tensor(ranks, dtype=torch.float32)
    theirs = ops.box_iou_rotated(as_tensor, as_tensor[:300].flip(0)).numpy()
    assert (theirs > 0.1).sum() > 1000
    assert np.abs(rotated_iou(boxes[:, None], boxes[299::-1]) - theirs).max() < 1e-3
    for max_iou in (0.1, 0.3, 0.5):
        expected = sorted(ops.nms_rotated(as_tensor, scores, max_iou)[1].tolist())
        assert kept(leaders(boxes, ranks, np.zeros(len(boxes), int), max_iou)) == expected
