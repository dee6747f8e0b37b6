"""Boxes and labels belong to the pixels that were searched, and to no others under the same name."""

import pytest
import rasterio
from affine import Affine

from aqe_engine.cli.console import JsonConsole
from support.command import aqe, fails, succeeds
from support.rasters import HALF_METRE, sample
from support.reviews import Reviewing
from support.server import serving


@pytest.fixture(scope="module")
def ground():
    return sample().in_bytes()


@pytest.fixture
def review(ground, tmp_path):
    review = Reviewing(ground.write(tmp_path / "town.tif"))
    review.box([100, 100, 14, 6, 0.3], "ship", "accepted")
    return review


def flipped(ground):
    return ground.having(ground.values[:, ::-1])


def patched(ground):
    values = ground.values.copy()
    values[:, 300:330, 300:330] = 255
    return ground.having(values)


def shifted(ground):
    return ground._replace(transform=HALF_METRE @ Affine.translation(5, 0))


@pytest.mark.parametrize("change", [flipped, patched, shifted])
def test_a_replaced_raster_is_not_taken_for_the_reviewed_one(change, ground, review, tmp_path):
    change(ground).write(tmp_path / "town.tif")
    chips = ("export", review.path, "--format", "dota", "-o", tmp_path / "chips")
    for command in (chips, ("evaluate", review.path)):
        assert "no longer has the pixels" in fails(*command)
    assert succeeds(*chips, "--raster", ground.write(tmp_path / "backup.tif"))["written"] == 1


def test_the_same_imagery_stored_anew_is_still_the_reviewed_one(ground, review, tmp_path):
    with rasterio.open(ground.write(tmp_path / "town.tif", tiled=True, compress="jpeg"), "r+") as file:
        file.build_overviews([2, 4])
    assert succeeds("export", review.path, "--format", "dota", "-o", tmp_path / "chips")["written"] == 1


@pytest.mark.parametrize("is_served", [False, True])
def test_a_raster_that_changes_in_mid_run_is_an_error(is_served, ground, tmp_path, monkeypatch):
    path = ground.write(tmp_path / "a.tif")

    def replace_raster(*_):
        flipped(ground).write(tmp_path / "new.tif").replace(path)

    monkeypatch.setattr(JsonConsole, "progress", replace_raster)
    with serving(tmp_path) as host:
        raster = f"http://{host}/a.tif?sig=1" if is_served else path
        assert "changed while it was being searched" in fails("detect", raster, "-o", tmp_path / "a.gpkg")
    assert not (tmp_path / "a.gpkg").exists()


def test_work_on_an_address_whose_content_has_changed_is_not_reused(ground, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    ground.write(tmp_path / "a.tif")
    with serving(tmp_path) as host:
        detect = ("detect", f"http://{host}/a.tif?sig=1", "--format", "dota", "-o")
        with monkeypatch.context() as patch:
            patch.setattr(JsonConsole, "progress", interrupt)
            assert aqe(*detect, tmp_path / "resumed")[0] == 130
        flipped(ground).write(tmp_path / "a.tif")
        succeeds(*detect, tmp_path / "resumed", "--resume")
        succeeds(*detect, tmp_path / "fresh")
    assert (tmp_path / "resumed/a.txt").read_text() == (tmp_path / "fresh/a.txt").read_text() != ""
