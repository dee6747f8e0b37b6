"""Dark ground is lightened by what lies near it, whatever lies far away and whichever window is read."""

import numpy as np
import pytest
from msgspec.structs import replace

from aqe_engine.imagery.scene import Scene, open_scene
from support.rasters import noise

DARK = noise(3, 960, 960, low=5, high=30)
DARK.values[:, 400:500, 400:500] = noise(3, 100, 100).values  # a roof, so that the bytes are taken as they are
BRIGHT = noise(3, 2400, 2400, low=90, high=200)
INSIDE = np.s_[160:-160, 160:-160]  # a cell on the edge holds both kinds of ground


def seen(path, left=0, top=0, side=960):
    with open_scene(path) as scene:
        return scene.read(left, top, side, side).astype(int)


def set_in(background, offset):
    values = np.broadcast_to(background, BRIGHT.values.shape).astype("uint8")
    values[:, offset : offset + 960, offset : offset + 960] = DARK.values
    return BRIGHT.having(values)


@pytest.mark.parametrize("offset", [640, 701])
@pytest.mark.parametrize("background", [0, 255, BRIGHT.values], ids=["black", "white", "bright ground"])
def test_dark_ground_looks_the_same_whatever_surrounds_it(background, offset, tmp_path):
    alone = seen(DARK.write(tmp_path / "alone.tif"))
    assert np.median(alone) > 3 * np.median(DARK.values)
    assert (seen(set_in(background, offset).write(tmp_path / "a.tif"), offset, offset) == alone)[INSIDE].all()


def test_bright_ground_far_from_dark_ground_is_left_as_it_is(tmp_path):
    far = seen(set_in(BRIGHT.values, 0).write(tmp_path / "a.tif"), 1440, 1440)
    assert (far == BRIGHT.values[:, 1440:, 1440:].transpose(1, 2, 0)).all()


def test_a_pixel_does_not_depend_on_the_window_that_it_is_read_in(tmp_path):
    path = set_in(BRIGHT.values, 701).write(tmp_path / "a.tif")
    whole = seen(path, side=2400)
    for left, top in np.random.default_rng(0).integers(0, 2000, (12, 2)).tolist():
        assert (seen(path, left, top, 400) == whole[top : top + 400, left : left + 400]).all()


def test_a_view_stored_with_one_gamma_is_read_with_it_everywhere(tmp_path):
    path = BRIGHT.write(tmp_path / "a.tif")
    with open_scene(path) as scene:
        stored = replace(scene.view, stretch=((0, 255),) * 3, gamma=0.5, local_gamma=False)
    with Scene(path, stored) as scene:
        expected = 255 * (BRIGHT.values[:, :64, :64].transpose(1, 2, 0) / 255) ** 0.5
        assert np.abs(scene.read(0, 0, 64, 64) - expected).max() <= 1
