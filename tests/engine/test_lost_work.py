"""`--overwrite` replaces a result, never a person's work; and a killed run leaves nothing behind for long."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import geopandas
import pytest
import shapely

from aqe_engine.outputs.vectors import DRIVERS
from aqe_engine.staging import staged
from support.command import aqe, fails, succeeds
from support.places import SAMPLE, needs_posix
from support.rasters import UTM, noise
from support.reviews import Reviewing

BOX = [20, 20, 12, 6, 0.3]
PARCELS = geopandas.GeoDataFrame({"owner": ["the town"]}, geometry=[shapely.box(0, 0, 9, 9)], crs=UTM)


@pytest.fixture
def review(tmp_path):
    return Reviewing(noise().write(tmp_path / "town.tif"))


def execute(path, sql):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(sql)


def assert_kept(path, cause, *command):
    files = sorted(path.rglob("*.txt")) if path.is_dir() else [path]
    before = [file.read_bytes() for file in files]
    status, events = aqe(*command, "-o", path, "--overwrite")
    assert (status, events[-1]["code"]) == (1, "output-protected")
    assert cause in events[-1]["message"]
    assert [file.read_bytes() for file in files] == before


WORK = {
    "a decision": (lambda review: review.box(BOX, "ship", "rejected"), "decisions"),
    "checked ground": (lambda review: review.check((0, 0, 9, 9)), "decisions"),
    "an edit without the plugin": (lambda review: review.box(BOX, "ship", "unreviewed"), "edited"),
    "a note": (lambda review: execute(review.path, "ALTER TABLE detections ADD note TEXT"), "added (note)"),
    "a layer": (lambda review: PARCELS.to_file(review.path, layer="zones"), "other layers (zones)"),
}


@pytest.mark.parametrize("work", WORK)
def test_a_review_that_has_been_worked_in_is_kept(work, review, tmp_path):
    do, cause = WORK[work]
    do(review)
    succeeds("new", SAMPLE, "-o", other := tmp_path / "other.gpkg")
    for command in (("detect", SAMPLE), ("new", SAMPLE), ("export", other)):
        assert_kept(review.path, cause, *command)


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "fgb", "kml", "csv"])
def test_a_result_is_replaced_and_other_vectors_are_not(suffix, review, tmp_path):
    review.box(BOX, "ship", "accepted")
    for _ in range(2):
        succeeds("export", review.path, "-o", tmp_path / f"boxes.{suffix}", "--overwrite")
    city = tmp_path / f"city.{suffix}"
    if suffix == "csv":
        PARCELS.to_csv(city)
    else:
        PARCELS.to_file(city, driver=DRIVERS[city.suffix])
    assert_kept(city, "never replaces", "export", review.path)


@needs_posix
@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_a_review_that_another_program_has_open_is_kept(journal_mode, review):
    holder = "import sqlite3, sys; held = sqlite3.connect(sys.argv[1]); held.execute(sys.argv[2]); print(); input()"
    command = [sys.executable, "-uc", holder, review.path, f"PRAGMA journal_mode = {journal_mode}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        assert_kept(review.path, "open in another program", "new", SAMPLE)
        program.communicate(b"\n")
    succeeds("new", SAMPLE, "-o", review.path, "--overwrite")


@pytest.mark.parametrize("own_labels", ["1 1 9 1 9 5 1 5 ship 0\n", "0 .1 .1 .2 .1 .2 .2 .1 .2\n", ""])
def test_dota_results_replace_results_but_not_a_data_sets_labels(own_labels, tmp_path):
    detect = ("detect", SAMPLE, "--format", "dota")
    for _ in range(2):
        succeeds(*detect, "-o", tmp_path / "results", "--overwrite")
    (labels := tmp_path / "labelTxt").mkdir()
    (labels / "rotterdam.txt").write_text(own_labels)
    (labels / "delft.txt").write_text("gsd:0.5\n1 1 9 1 9 5 1 5 ship 0\n")
    assert_kept(labels, "labels", *detect)


def test_chips_replace_neither_a_data_set_nor_labels_corrected_since(review, tmp_path):
    review.box(BOX, "ship", "accepted")
    export = ("export", review.path, "--format", "yolo-obb")
    (theirs := tmp_path / "theirs").mkdir()
    (theirs / "classes.txt").write_text("boat\n")
    assert_kept(theirs, "classes.txt", *export)

    succeeds(*export, "-o", chips := tmp_path / "chips")
    (corrected,) = (chips / "labels").iterdir()
    later_s = corrected.stat().st_mtime + 60
    os.utime(corrected, (later_s, later_s))
    assert_kept(chips, corrected.name, *export)


def test_the_next_run_clears_a_killed_runs_scratch_but_not_a_living_ones(tmp_path):
    killed = """
import os, pathlib, sys
from aqe_engine.outputs.vectors import DRIVERS
from aqe_engine.staging import staged
with staged(pathlib.Path(sys.argv[1])) as path:
    path.write_text("half")
    os._exit(9)
"""
    with staged(tmp_path / "living.txt") as living:
        living.write_text("whole")
        subprocess.run([sys.executable, "-c", killed, tmp_path / "killed.txt"], timeout=60)
        assert len(list(tmp_path.glob(".aqe-*"))) == 2
        succeeds("new", SAMPLE, "-o", tmp_path / "a.gpkg")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gpkg", "living.txt"]


@needs_posix
def test_a_review_in_write_ahead_mode_is_exported_from_a_read_only_folder(tmp_path):
    (folder := tmp_path / "archive").mkdir()
    review = Reviewing(noise().write(folder / "town.tif"))
    review.box(BOX, "ship", "accepted")
    execute(review.path, "PRAGMA journal_mode = WAL")
    review.path.chmod(0o444)
    folder.chmod(0o555)
    # Root writes anywhere, unless it gives up that right.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*as_user, sys.executable, "-m", "aqe_engine", "export", review.path, "-o"]
    assert b"Nothing can be written" in subprocess.run([*command, folder / "a.csv"], capture_output=True).stderr
    subprocess.run([*command, tmp_path / "a.geojson"], check=True, timeout=60)
    assert geopandas.read_file(tmp_path / "a.geojson")["class"].tolist() == ["ship"]


def test_an_existing_output_has_a_code_of_its_own(review):
    assert aqe("new", SAMPLE, "-o", review.path)[1][-1]["code"] == "output-exists"
    assert "--overwrite" in fails("new", SAMPLE, "-o", review.path)
