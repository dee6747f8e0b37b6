"""Whatever befalls the file or QGIS, no decision is lost and the analyst is told."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from desktop import ROOT, wait_until
from qgis.core import QgsApplication, QgsVectorLayer
from review.analyst import contents, execute, messages, press, rows, statuses
from review.made_up import Thing

from aqe_plugin.review.store.geopackage import connect

NOBODY = 65534


def test_killing_qgis_loses_no_decision(start, place, tmp_path):
    path = place.write(tmp_path / "a.gpkg", [Thing(n % 20 * 8 - 80, n // 20 * 8 - 80) for n in range(300)])
    log = path.with_suffix(".log")
    profile = tmp_path / "profiles/default/QGIS"
    profile.mkdir(parents=True)
    shutil.copy(ROOT / "tests/plugin/QGIS3.ini", profile)
    command = [QgsApplication.applicationFilePath(), "--nologo", "--noplugins", "--noversioncheck"]
    command += ["--profiles-path", tmp_path, "--code", Path(__file__).with_name("killed_qgis.py")]
    with subprocess.Popen(command, cwd=ROOT, env={**os.environ, "REVIEW": str(path)}) as qgis:
        try:
            wait_until(lambda: qgis.poll() is not None or (log.exists() and len(log.read_text().split()) >= 8))
            assert qgis.poll() is None
        finally:
            qgis.kill()
    workbench = start(path)
    corrected = {row["fid"] for row in rows(path, where="status = 'corrected'")}
    assert corrected >= set(map(int, log.read_text().split()))
    assert corrected == {row["detection"] for row in rows(path, "originals")}
    assert rows(path, "pragma_integrity_check") == [{"integrity_check": "ok"}]
    assert len(workbench.queue.fids) == 300 - len(corrected)


def test_a_write_cut_short_is_rolled_back_even_if_qgis_meets_it_first(start, cars, tmp_path, project):
    torn = tmp_path / "torn.gpkg"
    with connect(cars) as database:
        database.executescript("PRAGMA cache_size = 1; BEGIN; UPDATE detections SET status = zeroblob(20000)")
        for suffix in ("", "-journal"):
            shutil.copy(f"{cars}{suffix}", f"{torn}{suffix}")
    assert torn.stat().st_size > cars.stat().st_size
    project.addMapLayer(QgsVectorLayer(f"{torn}|layername=detections", "saved with the project"))
    assert len(list(start(torn).session.layers.detections.getFeatures())) == 11
    assert contents(torn) == contents(cars)


def test_a_copy_of_the_file_alone_has_the_last_decision(start, cars, tmp_path):
    start(cars)
    press("Right", "A")
    subprocess.run(["cp", cars, tmp_path / "copy.gpkg"], check=True)
    assert statuses(tmp_path / "copy.gpkg")[9] == "accepted"


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_locked_file_gives_a_message_and_keeps_the_place(start, cars, lock):
    workbench = start(cars)
    press("Right", "A")
    with closing(sqlite3.connect(cars)) as other:
        other.execute(f"BEGIN {lock}")
        press("X", "Ctrl+Z")
    assert "cars.gpkg is locked" in messages()
    assert workbench.session.selection.single.fid == 9
    press("X")
    assert statuses(cars)[8:10] == ["rejected", "accepted"]


@contextmanager
def without_roots_rights():
    """Root may write to anything."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_file_gives_a_message_and_is_unchanged(start, cars):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copy(cars, folder))
        shutil.copy(cars.with_name("scene.tif"), folder)
        path.chmod(0o444)
        path.parent.chmod(0o755)
        with without_roots_rights():
            workbench = start(path)
            press("Right", "A")
        assert "cars.gpkg is read-only" in messages()
        assert workbench.session.selection.single.fid == 10
        assert contents(path) == contents(cars)


def test_a_file_that_vanishes_is_not_made_anew(start, cars):
    start(cars)
    press("Right")
    cars.rename(cars.with_name("moved.gpkg"))
    press("A")
    assert "cars.gpkg cannot be opened" in messages()
    assert not cars.exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: execute(path, "UPDATE aqe_format SET version = 99"), "format version 99"),
        (lambda path: execute(path, "DROP TABLE aqe_format"), "not a review"),
        (lambda path: execute(path, "DROP TABLE originals"), "not a review"),
        (lambda path: execute(path, "UPDATE runs SET card = '{'"), "is damaged"),
        (lambda path: path.write_text("words " * 100), "not a review"),
        (Path.unlink, "cannot be opened"),
    ],
)
def test_a_bad_file_is_refused_and_the_open_review_stays(page, start, cars, tmp_path, spoil, message):
    bad = Path(shutil.copy(cars, tmp_path / "bad.gpkg"))
    spoil(bad)
    start(cars)
    assert not page.open(bad)
    assert not page.merge(bad)
    assert message in messages()
    assert page.path == cars
