"""Bad input gets a message that names the cause, and nothing is lost or overwritten."""

import errno
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import aqe_engine
from aqe_engine.cli import main
from aqe_engine.store.writer import ReviewWriter
from support.command import fails, succeeds
from support.matching import layer
from support.places import SAMPLE, needs_posix
from support.rasters import noise, sample, write_vrt


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.tif", "There is no file missing.tif"),
        ("notes.tif", "cannot be read as a raster"),
        ("empty.tif", "cannot be read as a raster"),
        ("folder", "holds no raster"),
        ("radar.tif", "complex numbers"),
        ("a.tif --classes plane,zeppelin", "no class 'zeppelin'. It knows: plane"),
        ("a.tif --classes \udc80", "not valid Unicode"),
        ("a.tif --bands 1,2,4", "from 1 to 3"),
        ("a.tif --bands 1,2", "one band or three"),
        ("a.tif --bands 0", "from 1 to 3"),
        ("a.tif --bands red", "bands must be numbers"),
        ("a.tif --model best", "no model 'best'"),
        ("a.tif --model folder", "has no card.json"),
        ("a.tif --crs EPSG:banana", "is not a CRS"),
        ("a.tif --min-score 30", "from 0.001 to 1"),
        ("a.tif --min-score nan", "from 0.001 to 1"),
        ("a.tif --gsd -1", "positive number of metres"),
        ("a.tif --tile-size 100000", "from 384 to 4096"),
        ("a.tif --scheduler pigeon://loft", "pigeon://loft"),
        ("a.tif --preview a.doc", "picture format"),
        ("a.tif --preview a.pgm", "picture format"),
        ("a.tif -o A.SHP", "Name it A.shp"),
        ("a.tif -o a.xlsx", "known vector format"),
        ("a.tif -o notes.tif/a.gpkg", "Nothing can be written in"),
        ("a.tif --preview notes.tif/a.png", "Nothing can be written in"),
        ("a.tif -o old.gpkg", "already exists"),
        ("a.tif -o old.shp", "old.prj already exists"),
        ("a.tif --preview notes.tif", "already exists"),
        ("a.tif -o . --format dota", "already exists"),
        ("a.tif -o old.gpkg --format dota --overwrite", "must be a folder"),
        ("a.tif --preview a.tif --overwrite", "one of the inputs"),
        ("a.vrt --preview a.tif --overwrite", "one of the inputs"),
        ("a.tif -o old.gpkg --area old.gpkg --overwrite", "one of the inputs"),
        ("GPKG:old.gpkg:ortho -o old.gpkg --overwrite", "one of the inputs"),
        ("notes.tif -o old.gpkg --overwrite", "cannot be read as a raster"),
        ("a.tif -o mine.gpkg", "is in the way"),
    ],
)
def test_detect_names_the_cause_and_changes_nothing(arguments, cause, tmp_path):
    write_vrt(tmp_path / "a.vrt", [noise().write(tmp_path / "a.tif")])
    noise(1, dtype="complex64").write("radar.tif")
    (tmp_path / "folder").mkdir()
    (tmp_path / "mine.gpkg.partial").mkdir()
    (tmp_path / "empty.tif").touch()
    for name in ("notes.tif", "old.gpkg", "old.prj", "mine.gpkg.partial/thesis.txt"):
        (tmp_path / name).write_text("precious")
    before = contents(tmp_path)
    assert cause in fails("detect", "-o", "out.gpkg", *arguments.split())
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("command", "output"), [("new", "a.gpkg"), ("view", "a.png"), ("detect", "a.shp")])
def test_an_output_is_replaced_only_when_asked(command, output, tmp_path):
    (tmp_path / output).write_text("precious")
    assert "--overwrite" in fails(command, SAMPLE, "-o", output)
    assert (tmp_path / output).read_text() == "precious"
    succeeds(command, SAMPLE, "-o", output, "--overwrite")
    assert (tmp_path / output).stat().st_size > 1000


def test_a_replaced_view_does_not_keep_the_old_ones_overviews(tmp_path):
    (tmp_path / "a.tif.ovr").write_text("old")
    succeeds("view", SAMPLE, "-o", "a.tif", "--overwrite")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_a_replaced_shapefile_does_not_keep_the_old_ones_crs(tmp_path):
    succeeds("detect", SAMPLE, "-o", "a.shp")
    assert (tmp_path / "a.prj").exists()
    succeeds("detect", noise().write("b.png", crs=None, transform=None), "-o", "a.shp", "--overwrite")
    assert not (tmp_path / "a.prj").exists()


@pytest.mark.parametrize("is_opened_meanwhile", [False, True])
def test_a_shapefile_with_a_part_open_on_windows_stays_whole(is_opened_meanwhile, tmp_path, monkeypatch):
    def rename(path, target):
        if path.suffix == ".dbf":
            raise PermissionError
        return os.rename(path, target)  # noqa: PTH104

    def hold(*_):
        monkeypatch.setattr(Path, "rename", rename)

    succeeds("detect", SAMPLE, "-o", "a.shp")
    before = contents(tmp_path)
    if is_opened_meanwhile:
        monkeypatch.setattr(ReviewWriter, "add", hold)
    else:
        hold()
    assert "a.dbf is open in another program" in fails("detect", SAMPLE, "-o", "a.shp", "--overwrite")
    assert before.items() <= contents(tmp_path).items()
    assert (tmp_path / "a.shp.partial").exists() == is_opened_meanwhile


def test_a_file_that_appears_during_the_run_is_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(ReviewWriter, "end", lambda *_: (tmp_path / "a.gpkg").write_text("precious"))
    assert "already exists" in fails("detect", SAMPLE, "-o", "a.gpkg")
    assert (tmp_path / "a.gpkg").read_text() == "precious"


def test_two_rasters_of_one_stem_do_not_share_a_dota_file(tmp_path):
    rasters = sample().write("a.tif"), noise().write("a.png")
    assert "1 of 2 rasters failed" in fails("detect", *rasters, "-o", "dota", "--format", "dota")
    assert "small-vehicle" in (tmp_path / "dota/a.txt").read_text()


@pytest.mark.parametrize("name", ["12:30.gpkg", "cars?.gpkg", "12:30/cars.gpkg"])
def test_a_name_that_the_disk_does_not_allow_is_refused_before_the_work(name, tmp_path, monkeypatch):
    def as_on_a_memory_stick(path, *arguments, mkdir=os.mkdir):
        if set(":?") & set("".join(Path(path).parts[1:])):
            raise OSError(errno.EINVAL, "Invalid argument")
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", as_on_a_memory_stick)
    assert "does not allow the name" in fails("new", SAMPLE, "-o", name)
    assert contents(tmp_path) == {}


@needs_posix
def test_a_name_in_an_old_encoding_is_a_message(tmp_path):
    noise().write(tmp_path / "a.tif").rename(os.fsdecode(b"caf\xe9.tif"))
    assert "Rename the file" in fails("detect", tmp_path, "-o", "a.gpkg")


def test_a_person_gets_a_summary_or_one_line_of_error():
    done, refused = (CliRunner().invoke(main, ["detect", str(SAMPLE), "-o", "a.gpkg"]) for _ in range(2))
    assert (done.exit_code, done.stdout.split()[0]) == (0, "small-vehicle")
    assert f"{len(layer('a.gpkg'))} boxes written to a.gpkg" in done.stdout
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert refused.stderr == "Error: a.gpkg already exists. Choose another name, or pass --overwrite to replace it.\n"


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ([], {}, "no raster"),
        ("a.tif", {}, "no file"),
        (noise().values, {}, "not an open raster or pixels"),
        (SAMPLE, {"confidence": 0.5}, "unknown field `confidence`"),
        (SAMPLE, {"classes": []}, "classes is empty"),
        (SAMPLE, {"area": [(0, 0), (1, 1)]}, "path of a vector file"),
    ],
)
def test_python_raises_the_one_error_type(path, options, cause):
    with pytest.raises(aqe_engine.AqeError, match=cause):
        aqe_engine.detect(path, **options)
