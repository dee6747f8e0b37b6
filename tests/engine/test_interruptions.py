"""A run that is killed and resumed, or spread over a cluster that loses a worker, equals an undisturbed one."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import shapely
from affine import Affine

from aqe_engine.cli.console import JsonConsole
from aqe_engine.inference.tile_detector import TileDetector
from support.command import aqe, fails, succeeds
from support.matching import layer
from support.places import needs_posix
from support.rasters import sample


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The arguments of a job of two rasters and some fifty batches, up to the output's name."""
    folder = tmp_path_factory.mktemp("scenes")
    sample().repeated(2, 2).with_collar(0, 200).write(folder / "a.tif", tiled=True)
    sample()._replace(transform=sample().transform @ Affine.translation(5000, 0)).write(folder / "b.tif")
    return ["detect", str(folder), "--tile-size", "512", "--candidate-score", "0.15", "-o"]


def interrupt(*_):
    raise KeyboardInterrupt


def record_of(path):
    tables = [layer(path, name).to_wkb(hex=True) for name in ("detections", "candidates", "unsearched")]
    return [table.to_csv() for table in tables], layer(path, "runs").view.tolist()


@pytest.fixture(scope="module")
def undisturbed(job, tmp_path_factory):
    succeeds(*job, path := tmp_path_factory.mktemp("undisturbed") / "a.gpkg")
    assert len(layer(path)) > 200
    return record_of(path)


@contextmanager
def running_until(share, *arguments):
    """Yield the process of a job once it has reported that share of its work as done."""
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # background jobs do not
    command = [sys.executable, "-c", f"{heed_ctrl_c}; from aqe_engine.cli import main; main()", *arguments, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            events = map(json.loads, process.stdout)
            next(e for e in events if e["event"] == "progress" and e["done"] >= share * e["total"])
            yield process
        finally:
            process.kill()


def test_killed_at_random_points_and_resumed(job, undisturbed, tmp_path, monkeypatch):
    chance, path = random.Random(0), tmp_path / "a.gpkg"
    for share in sorted(chance.uniform(0.02, 0.35) for _ in range(3)):
        with running_until(share, *job, path, "--resume") as process:
            time.sleep(chance.uniform(0, 0.05))
        assert process.returncode != 0
        assert not path.exists()

    search, searched = TileDetector.__call__, []
    monkeypatch.setattr(TileDetector, "__call__", lambda self, tiles: searched.append(tiles) or search(self, tiles))
    assert "--resume" in fails(*job, path)
    assert "--overwrite" in fails(*job, path, "--min-score", 0.5)
    assert "other rasters, options" in fails(*job, path, "--resume", "--min-score", 0.5)
    succeeds(*job, path, "--resume")
    assert record_of(path) == undisturbed
    assert list(tmp_path.iterdir()) == [path]
    resumed = len(searched)
    succeeds(*job, path, "--overwrite")
    assert resumed < 0.8 * (len(searched) - resumed)


@needs_posix
def test_ctrl_c_keeps_the_work_and_a_second_run_is_locked_out(job, undisturbed, tmp_path):
    with running_until(0.05, *job, path := tmp_path / "a.gpkg") as process:
        process.send_signal(signal.SIGSTOP)
        assert "Another run is writing" in fails(*job, path, "--overwrite")
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        output, errors = process.stdout.read(), process.stderr.read()
        assert (process.wait(30), errors) == (130, b"")
    note, error = (json.loads(line)["message"] for line in output.splitlines()[-2:])
    assert ("--resume" in note, error) == (True, "Stopped.")
    succeeds(*job, path, "--resume")
    assert record_of(path) == undisturbed


def test_work_on_a_raster_that_has_since_changed_is_not_reused(tmp_path, monkeypatch):
    arguments = ["detect", sample().write(tmp_path / "a.tif"), "-o", tmp_path / "a.gpkg"]
    with monkeypatch.context() as patch:
        patch.setattr(JsonConsole, "progress", interrupt)
        assert aqe(*arguments)[0] == 130
    sample().having(sample().values[:, ::-1]).write(tmp_path / "a.tif")
    assert "other rasters" in fails(*arguments, "--resume")


def test_work_on_an_area_that_changed_under_its_files_date_is_not_reused(tmp_path, monkeypatch):
    def write_area(left):
        area.write_text(f'WKT\n"{shapely.box(left, 5_746_700, left + 100, 5_747_000)}"\n')
        os.utime(area, ns=(0, 0))

    area = tmp_path / "area.csv"
    arguments = ["detect", sample().write(tmp_path / "a.tif"), "--area", area, "-o"]
    write_area(593_000)
    with monkeypatch.context() as patch:
        patch.setattr(JsonConsole, "progress", interrupt)
        assert aqe(*arguments, tmp_path / "a.gpkg")[0] == 130
    write_area(593_200)
    resumed, fresh = succeeds(*arguments, tmp_path / "a.gpkg", "--resume"), succeeds(*arguments, tmp_path / "b.gpkg")
    assert resumed["counts"] == fresh["counts"] != {}


@needs_posix
def test_a_cluster_that_loses_a_worker(job, undisturbed, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": "CRITICAL", "local_directory": tmp_path}
    impatient = pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "4s"})
    with impatient, distributed.LocalCluster(n_workers=2, threads_per_worker=1, **quiet) as cluster:
        doomed = [cluster.workers[0].pid]

        def kill_a_worker(_console, _stage, done, total):
            if doomed and done > 0.1 * total:
                os.kill(doomed.pop(), signal.SIGKILL)

        monkeypatch.setattr(JsonConsole, "progress", kill_a_worker)
        succeeds(*job, tmp_path / "a.gpkg", "--scheduler", cluster.scheduler_address)
    assert not doomed
    assert record_of(tmp_path / "a.gpkg") == undisturbed
