"""The signature or password in a raster's address is used to read it, and is never written or printed."""

import sqlite3
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest
from click.testing import CliRunner

import aqe_engine
from aqe_contract.addresses import file_name, redacted
from aqe_engine.cli import main
from aqe_engine.cli.console import JsonConsole
from support.command import aqe, succeeds
from support.matching import layer
from support.places import SAMPLE
from support.rasters import sample
from support.server import serving

QUERY = "sv=2&sig=SECRET1/SECRET2%3D"


@pytest.fixture
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    sample().write(folder / "cog.tif", tiled=True, compress="deflate")
    with serving(folder) as host:
        yield folder, host


def assert_no_secret(folder, *printed):
    assert "SECRET" not in str([*printed, *folder.rglob("*")])
    assert [path for path in folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("name", "public"),
    [
        ("https://me:SECRET@host/a.tif", "https://host/a.tif"),
        ("/vsicurl/https://host/a.tif?sig=SECRET/1#x", "/vsicurl/https://host/a.tif"),
        ("/vsicurl?cookie=SECRET&url=https%3A%2F%2Fhost%2Fa.tif%3Fsig%3DSECRET", "/vsicurl/https://host/a.tif"),
        ("/vsizip/{/vsicurl/https://host/a.zip?sig=SECRET}/a.tif", "/vsizip/{/vsicurl/https://host/a.zip}/a.tif"),
        ("/vsis3/bucket/a.tif|credential:AWS_SECRET_ACCESS_KEY=SECRET", "/vsis3/bucket/a.tif"),
        ("PG:dbname=maps password='A SECRET' table=a", "PG:dbname=maps password= table=a"),
        ("No file https:/me:SECRET@host/a.tif?sig=SECRET. Try again.", "No file https:/host/a.tif. Try again."),
        ("/maps/who?/me@home#2/a.tif", "/maps/who?/me@home#2/a.tif"),
        ("GPKG:/maps/#2/city.gpkg:ortho", "GPKG:/maps/#2/city.gpkg:ortho"),
    ],
)
def test_only_the_secrets_are_taken_out(name, public):
    assert redacted(name) == public
    assert "SECRET" not in file_name(name)


@pytest.mark.parametrize("form", ["http://me:SECRET@{host}/cog.tif?{query}", "/vsicurl?url={quoted}"])
def test_no_output_holds_the_secret(form, store, tmp_path):
    host = store[1]
    address = form.format(host=host, query=QUERY, quoted=quote(f"http://{host}/cog.tif?{QUERY}", safe=""))
    runs = [
        aqe("detect", address, "-o", tmp_path / "a.gpkg"),
        aqe("detect", address, SAMPLE, "-o", tmp_path / "a.geojson"),
        aqe("detect", address, "-o", tmp_path / "dota", "--format", "dota"),
    ]
    assert [status for status, _ in runs] == [0, 0, 0]
    assert layer(tmp_path / "a.gpkg", "runs").source[0].endswith(f"http://{host}/cog.tif")
    assert set(layer(tmp_path / "a.geojson").raster) == {"cog.tif", "rotterdam.tif"}
    assert (tmp_path / "dota/cog.txt").stat().st_size
    assert_no_secret(tmp_path, runs)


@pytest.mark.parametrize("fault", ["missing", "truncated", "not a raster"])
def test_no_failure_shows_the_secret(fault, store, tmp_path):
    folder, host = store
    if fault != "missing":
        whole = (folder / "cog.tif").read_bytes()
        (folder / "bad.tif").write_bytes(whole[: len(whole) // 2] if fault == "truncated" else b"junk")
    address = f"http://{host}/bad.tif?{QUERY}"
    status, events = aqe("detect", address, "-o", tmp_path / "a.gpkg")
    with pytest.raises(aqe_engine.AqeError, match=r"bad\.tif") as raised:
        aqe_engine.detect(address)
    misused = CliRunner().invoke(main, ["learn", "a.gpkg", address, "-o", "b.gpkg"])
    assert (status, misused.exit_code) == (1, 2)
    assert_no_secret(tmp_path, events, traceback.format_exception(raised.value), misused.output)


def test_a_stopped_run_keeps_no_secret_and_goes_on_under_a_new_signature(store, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    address = f"http://{store[1]}/cog.tif?{QUERY}"
    with monkeypatch.context() as patch:
        patch.setattr(JsonConsole, "progress", interrupt)
        assert aqe("detect", address, "-o", tmp_path / "a.gpkg")[0] == 130
    assert_no_secret(tmp_path)
    status, events = aqe("detect", f"{address}3", "-o", tmp_path / "a.gpkg", "--resume")
    assert (status, "Going on" in events[0]["message"]) == (0, True)


def test_a_review_asks_for_its_address_again_and_an_older_ones_secret_is_not_exported(store, tmp_path):
    address = f"http://{store[1]}/cog.tif?{QUERY}"
    succeeds("detect", address, SAMPLE, "-o", review := tmp_path / "a.gpkg")
    with closing(sqlite3.connect(review)) as database:
        database.execute("DROP TRIGGER rtree_detections_geom_update3")
        database.execute("DROP TRIGGER rtree_detections_geom_update4")
        database.executescript("UPDATE detections SET status = 'accepted' WHERE run = 1")
    chips = ("export", review, "--format", "dota", "-o", tmp_path / "out/chips")
    assert aqe(*chips)[1][-1]["code"] == "needs-raster"
    assert succeeds(*chips, "--raster", address)["written"] > 40

    with closing(sqlite3.connect(review)) as database, database:
        database.execute("UPDATE runs SET source = ? WHERE run = 1", [address])
    assert_no_secret(tmp_path / "out", succeeds("export", review, "-o", tmp_path / "out/a.csv"))
