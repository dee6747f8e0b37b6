"""When a raster of a batch fails, `--resume` searches only that one, and the output then holds all."""

import sqlite3
from contextlib import closing

import pytest

from aqe_engine.inference.tile_detector import TileDetector
from support.command import fails, succeeds
from support.matching import layer
from support.rasters import sample


@pytest.fixture
def rasters(tmp_path):
    """Three rasters of different places, of which the second is broken."""
    for name in "ac":
        mend(tmp_path / f"{name}.tif")
    (tmp_path / "b.tif").write_text("junk")
    return [tmp_path / f"{name}.tif" for name in "abc"]


@pytest.fixture
def searched(monkeypatch):
    """The names of the rasters whose tiles the model is given."""
    names, call = set(), TileDetector.__call__
    monkeypatch.setattr(TileDetector, "__call__", lambda self, tiles: names.add(self.scene.name) or call(self, tiles))
    return names


def mend(path):
    ground = sample()
    far_off = ground.transform @ ground.transform.translation(5000 * "abc".index(path.stem), 0)
    ground.having(ground.values[:, 300:, 150:450])._replace(transform=far_off).write(path)


@pytest.mark.parametrize("output", [("out.gpkg",), ("out.csv",), ("out", "--format", "dota")])
def test_only_the_failed_raster_is_searched_again(output, rasters, searched, tmp_path):
    command = ("detect", *rasters, "-o", tmp_path / output[0], *output[1:])
    assert "--resume" in fails(*command)
    assert "1 of 3" in fails(*command, "--resume")
    mend(rasters[1])
    searched.clear()
    counts = succeeds(*command, "--resume")["counts"]
    assert searched == {"b.tif"}
    assert not list(tmp_path.glob("*.partial"))
    assert counts == succeeds(*command, "--overwrite")["counts"] != {}


def test_a_good_raster_that_has_changed_since_is_searched_again(rasters, searched, tmp_path):
    command = ("detect", *rasters, "-o", tmp_path / "out.gpkg")
    fails(*command)
    for path in rasters[1:]:
        mend(path)
    searched.clear()
    succeeds(*command, "--resume")
    assert searched == {"b.tif", "c.tif"}
    assert layer(tmp_path / "out.gpkg", "runs").source.tolist() == list(map(str, rasters))


@pytest.mark.parametrize("name", ["out.gpkg", "out.csv"])
def test_an_output_that_someone_has_worked_in_is_kept(name, rasters, tmp_path):
    output = tmp_path / name
    fails("detect", *rasters, "-o", output)
    if name == "out.csv":
        output.write_bytes(output.read_bytes().replace(b"unreviewed", b"accepted", 1))
    else:
        with closing(sqlite3.connect(output)) as db, db:
            for function in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):  # which its triggers name
                db.create_function(function, 1, lambda _: 0)
            db.execute("UPDATE detections SET status = 'accepted'")
    worked_in = output.read_bytes()
    mend(rasters[1])
    assert "Choose another name" in fails("detect", *rasters, "-o", output, "--resume")
    assert output.read_bytes() == worked_in


def test_other_options_are_refused_and_a_fresh_start_is_not(rasters, tmp_path):
    command = ("detect", *rasters, "-o", tmp_path / "out.gpkg")
    fails(*command)
    mend(rasters[1])
    assert "other rasters, options" in fails(*command, "--resume", "--min-score", 0.5)
    (tmp_path / "out.gpkg").unlink()
    succeeds(*command)
