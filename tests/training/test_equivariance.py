"""ReDet's features turn with the picture, and what it pools from an object does not change."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Architecture
from aqe_engine.network.paper.equivariant import ORIENTATIONS, EquivariantPyramid
from aqe_engine.network.paper.two_stage import pool_invariant, pool_rotated


def pyramid_of(backbone):
    """Its norms get weights and statistics of their own, or sharing them wrongly would not show."""
    torch.manual_seed(0)
    pyramid = EquivariantPyramid(Architecture(host="redet", backbone=backbone, pyramid_width=32), imagenet=False)
    pyramid.requires_grad_(False)
    for norm in pyramid.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.normal_(std=0.2)
            norm.momentum = 1.0
    pyramid(blobs(128))
    return pyramid.eval()


def blobs(side):
    return F.interpolate(torch.randn(1, 3, side // 16, side // 16), side, mode="bicubic")


def turned(picture, angle_rad):
    """Turn a square picture clockwise about its middle, as a box's angle grows."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    grid = F.affine_grid(torch.tensor([[[cos, sin, 0], [-sin, cos, 0]]]), picture.shape, align_corners=False)
    return F.grid_sample(picture, grid, "bicubic", align_corners=False)


def difference(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("backbone", ["reresnet10", "reresnet50"])
def test_a_quarter_turn_turns_every_level_and_moves_its_orientations_on_by_two(backbone):
    pyramid = pyramid_of(backbone)
    picture = torch.randn(1, 3, 64, 128)
    levels = pyramid(picture)
    assert [level.shape[3] for level in levels] == [32, 16, 8, 4, 2]
    for level, found in zip(levels, pyramid(picture.rot90(-1, (2, 3))), strict=True):
        only_turned = level.rot90(-1, (2, 3))
        assert difference(found, only_turned.roll(2 * 32 // ORIENTATIONS, 1)) < 1e-3
        assert difference(found, only_turned) > 0.1


@pytest.mark.parametrize(("degrees", "most"), [(90, 1e-3), (180, 1e-3), (45, 0.3), (-110, 0.3)])
def test_an_object_is_pooled_alike_whichever_way_it_points(degrees, most):
    pyramid = pyramid_of("reresnet10")
    picture = blobs(256)
    angle = math.radians(degrees)
    centre = complex(20, -9)
    pooled = {pool_invariant: [], pool_rotated: []}
    for turn in (0, angle):
        levels = pyramid(turned(picture, turn))[:-1]
        moved = centre * complex(math.cos(turn), math.sin(turn))
        region = torch.tensor([[[128 + moved.real, 128 + moved.imag, 60, 24, 0.3 + turn]]])
        for pool, results in pooled.items():
            results.append(pool(levels, region))
    assert difference(*pooled[pool_invariant]) < most
    assert difference(*pooled[pool_rotated]) > 0.5


@pytest.mark.parametrize(
    ("settings", "imagenet", "remedy"),
    [
        ({"backbone": "resnet50"}, False, "reresnet50"),
        ({"backbone": "reresnet10"}, True, "imagenet = false"),
        ({"backbone": "reresnet10", "pyramid_width": 20}, False, "multiple"),
    ],
)
def test_settings_that_redet_cannot_have_are_refused(settings, imagenet, remedy):
    with pytest.raises(AqeError, match=remedy):
        EquivariantPyramid(Architecture(host="redet", **settings), imagenet)
