"""Boxes and their exact overlap, against shapely."""

import math

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from aqe_engine.geometry.boxes import corners, envelopes, frame_difference, from_corners
from aqe_engine.geometry.overlap import rotated_iou

angles = st.one_of(st.floats(-math.pi, math.pi), st.sampled_from([0, math.pi / 4, math.pi / 2, math.pi]))
places, sides = st.floats(-40, 40), st.floats(2, 300)
boxes = st.tuples(places, places, sides, sides, angles).map(np.array)


def by_shapely(a, b):
    # Snapping to a grid keeps GEOS itself right on edges that nearly coincide.
    a, b = shapely.polygons(corners(a.astype(float))), shapely.polygons(corners(b.astype(float)))
    shared = shapely.area(shapely.intersection(a, b, grid_size=1e-9))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def near_duplicates(jitter):
    random = np.random.default_rng(0)
    a = random.uniform((0, 0, 4, 4, -math.pi), (2048, 2048, 300, 60, math.pi), (1000, 5))
    a[:200, 4] = random.integers(-2, 3, 200) * math.pi / 2
    b = a + jitter * random.normal(size=a.shape) * (1, 1, 1, 1, 0.02) * random.integers(0, 2, a.shape)
    b[::3] = b[::3, [0, 1, 3, 2, 4]] + (0, 0, 0, 0, math.pi / 2)
    return a.astype(np.float32), b.astype(np.float32)


@given(boxes, boxes)
def test_iou_agrees_with_shapely(a, b):
    assert rotated_iou(a, b) == pytest.approx(by_shapely(a, b), abs=1e-3)
    assert rotated_iou(b, a) == pytest.approx(rotated_iou(a, b), abs=1e-3)


@pytest.mark.parametrize("jitter", [0, 1e-5, 1e-3, 1e-2, 0.1, 1])
def test_iou_of_near_duplicates_holds_in_float32(jitter):
    a, b = near_duplicates(jitter)
    expected = by_shapely(a, b)
    assert rotated_iou(a, b).dtype == np.float32
    assert rotated_iou(a, b) == pytest.approx(expected, abs=2e-4)
    assert rotated_iou(torch.from_numpy(a), torch.from_numpy(b), torch).numpy() == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("jitter", [0, 1e-5, 1e-2, 1, 500])
def test_gradients_are_finite_and_modest(jitter):
    a, b = (torch.from_numpy(each) for each in near_duplicates(jitter))
    b[:, 2:4] = b[:, 2:4].abs() + 1e-3 * (jitter > 1)
    rotated_iou(a.requires_grad_(), b.requires_grad_(), torch).sum().backward()
    assert torch.cat([a.grad, b.grad]).abs().max() < 1000


def test_the_gradient_is_the_true_one():
    a, b = (torch.tensor(box, dtype=torch.float64) for box in ([1, 2, 30, 9, 0.3], [4, 1, 22, 12, -0.4]))
    assert torch.autograd.gradcheck(lambda a, b: rotated_iou(a, b, torch), (a.requires_grad_(), b.requires_grad_()))


def test_iou_broadcasts_to_all_pairs():
    a = np.array([[0, 0, 4, 2, 0], [2, 0, 4, 2, 0], [0, 0, 4, 2, math.pi / 2], [9, 9, 4, 2, 1]])
    assert rotated_iou(a[:, None], a[None])[0] == pytest.approx([1, 1 / 3, 1 / 3, 0])


@given(boxes, st.permutations(range(4)), st.sampled_from([0, 5e6]))
def test_corners_in_any_order_give_the_box_back(box, order, far):
    box = box + np.array([far, far, 0, 0, 0])
    (found,) = from_corners(corners(box)[None, order])
    assert rotated_iou(found, box) == pytest.approx(1, abs=1e-4)
    assert frame_difference(found[4], box[4]) == pytest.approx(0, abs=1e-6)
    assert envelopes(box) == pytest.approx(shapely.bounds(shapely.polygons(corners(box))))
