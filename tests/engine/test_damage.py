"""A file that breaks halfway is an error that names the place, and never a result that looks complete."""

import re
import subprocess
import sys

import pytest
import rasterio
from affine import Affine

from aqe_engine.errors import RasterError
from aqe_engine.inference.scheduling import SceneResults
from aqe_engine.store import writer
from aqe_engine.store.reader import query
from support.command import aqe, fails, succeeds
from support.matching import layer
from support.places import SAMPLE
from support.rasters import HALF_METRE, sample, write_vrt

STORES = {
    "tiled.tif": {"tiled": True, "compress": "deflate"},
    "striped.tif": {"compress": "lzw"},
    "raw.tif": {},
    "south-up.tif": {"compress": "deflate", "transform": HALF_METRE @ Affine.scale(1, -1)},
    "a.jpg": {},
    "a.png": {},
    "bare.png": {"crs": None, "transform": None},
    "a.jp2": {"blockxsize": 256, "blockysize": 256},
}


def place_in(message):
    return tuple(map(int, re.search(r"damaged or incomplete near column (\d+), row (\d+)", message).groups()))


def spoil_a_tile(path, column, row):
    """Overwrite one tile of a GeoTIFF, so that the file opens and breaks only when the search gets there."""
    with rasterio.open(path) as file:
        offset = int(file.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", 1))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    return path


@pytest.mark.parametrize("name", STORES)
def test_a_truncated_file(name, tmp_path):
    path = sample().in_bytes().repeated(1, 3).write(tmp_path / name, **STORES[name])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    message = fails("detect", path, "-o", tmp_path / "out.gpkg")
    assert name in message
    assert 950 < place_in(message)[1] < 1800
    assert not (tmp_path / "out.gpkg").exists()


@pytest.mark.parametrize("name", ["tiled.tif", "a.png"])
def test_a_download_with_a_hole(name, tmp_path):
    path = sample().in_bytes().repeated(1, 3).write(tmp_path / name, **STORES[name])
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) * 6 // 10] = bytes(len(data) * 6 // 10 - len(data) // 2)
    path.write_bytes(data)
    assert place_in(fails("detect", path, "-o", tmp_path / "out.gpkg"))[1] > 700


def test_a_vrt_with_a_missing_part(tmp_path):
    parts = [sample().write(tmp_path / f"{name}.tif") for name in ("west", "middle", "east")]
    mosaic = write_vrt(tmp_path / "a.vrt", parts)
    parts[2].unlink()
    message = fails("detect", mosaic, "-o", tmp_path / "out.gpkg")
    assert "east.tif" in message
    assert 1100 < place_in(message)[0] < 1800
    assert not (tmp_path / "out.gpkg").exists()


def test_bad_files_in_a_folder_leave_no_trace_and_do_not_stop_the_others(tmp_path):
    (folder := tmp_path / "scenes").mkdir()
    good = [sample().write(folder / name) for name in ("a.tif", "d.tif")]
    (folder / "b.tif").write_text("junk")
    elsewhere = sample().repeated(3, 5)._replace(transform=sample().transform @ Affine.translation(5000, 0))
    spoil_a_tile(elsewhere.write(folder / "c.tif", tiled=True, compress="deflate"), 0, 11)
    succeeds("detect", *good, "-o", tmp_path / "good.gpkg", "--gsd", 0.5, "--tile-size", 640)

    for output, extra in (("a.gpkg", ()), ("dota", ("--format", "dota"))):
        status, events = aqe("detect", folder, "-o", tmp_path / output, "--gsd", 0.5, "--tile-size", 640, *extra)
        first, second = (event["message"] for event in events if event["event"] == "warning")
        assert (status, "2 of 4 rasters failed" in events[-1]["message"]) == (1, True)
        assert ("b.tif" in first, "c.tif" in second) == (True, True)
        assert place_in(second) == pytest.approx((128, 2900), abs=256)
    assert layer(tmp_path / "a.gpkg", "runs").source.tolist() == list(map(str, good))
    assert layer(tmp_path / "a.gpkg").drop(columns="run").equals(layer(tmp_path / "good.gpkg").drop(columns="run"))
    assert sorted(path.name for path in (tmp_path / "dota").iterdir()) == ["a.txt", "d.txt"]


def test_boxes_already_written_are_withdrawn_when_their_raster_fails(tmp_path, monkeypatch):
    rasters, detections = [sample().write(tmp_path / name) for name in ("a.tif", "b.tif")], SceneResults.detections

    def failing_at_the_end(search, on_progress):
        yield from detections(search, on_progress)
        if search.scene.name == "a.tif":
            raise RasterError("a.tif broke")

    monkeypatch.setattr(SceneResults, "detections", failing_at_the_end)
    monkeypatch.setattr(writer, "_BOXES_A_WRITE", 1)
    assert "1 of 2" in fails("detect", *rasters, "-o", tmp_path / "a.gpkg", "--candidate-score", 0.1)
    assert [set(layer(tmp_path / "a.gpkg", name).run) for name in ("detections", "candidates", "runs")] == [{2}] * 3
    numbers = query(tmp_path / "a.gpkg", "SELECT fid FROM detections UNION ALL SELECT fid FROM candidates")
    assert len(set(numbers)) == len(numbers)


@pytest.mark.parametrize(("output", "limit_bytes"), [("a.gpkg", 2000), ("a.gpkg", 150_000), ("a.kml", None)])
def test_a_full_disk_is_a_message_and_the_old_output_stays(output, limit_bytes, tmp_path):
    resource = pytest.importorskip("resource")
    arguments = ["detect", SAMPLE, "-o", tmp_path / output, "--min-score", "0.01", "--overwrite"]
    succeeds(*arguments)
    old = (tmp_path / output).read_bytes()
    limit_bytes = limit_bytes or len(old) - 100
    outcome = subprocess.run(
        [sys.executable, "-B", "-m", "aqe_engine", *arguments],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes)),
    )
    assert (outcome.returncode, "Traceback" in outcome.stderr) == (1, False), outcome.stderr
    assert re.search("disk (is )?full", outcome.stderr)
    assert (tmp_path / output).read_bytes() == old
