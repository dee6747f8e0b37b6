"""A server that stalls, throttles or fails is waited for, and then named as the cause."""

import json
import signal
import subprocess
import sys
import time

import pytest

from support.command import fails, succeeds
from support.places import needs_posix
from support.rasters import sample
from support.server import serving


@pytest.fixture
def address(tmp_path):
    sample().write(tmp_path / "a.tif", tiled=True)
    with serving(tmp_path) as host:
        yield f"http://{host}/a.tif?sig=1"


def plan(folder, **trouble):
    (folder / "trouble.json").write_text(json.dumps(trouble))


@pytest.mark.parametrize("first_byte", [0, 300_000], ids=["on opening", "halfway"])
@pytest.mark.parametrize("status", [429, 503])
def test_a_passing_refusal_is_waited_out_for_as_long_as_the_server_asks(status, first_byte, address, tmp_path):
    expected = succeeds("detect", tmp_path / "a.tif", "-o", tmp_path / "a.gpkg")["counts"]
    plan(tmp_path, status=status, first_byte=first_byte, seconds=1.9, retry_after="2")
    assert succeeds("detect", address, "-o", tmp_path / "b.gpkg")["counts"] == expected
    assert 0 < int((tmp_path / "refused.log").read_text()) < 12


@pytest.mark.parametrize("first_byte", [0, 300_000], ids=["on opening", "halfway"])
@pytest.mark.parametrize(("status", "cause"), [(429, "limits the rate"), (503, "overloaded"), (403, "have expired")])
def test_a_lasting_refusal_is_named(status, cause, first_byte, address, tmp_path):
    plan(tmp_path, status=status, first_byte=first_byte, retry_after="3600")
    message = fails("detect", address, "-o", tmp_path / "a.gpkg")
    assert cause in message
    assert f"HTTP {status}" in message


def test_a_silent_server_is_given_up_on(address, tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "1")
    plan(tmp_path, first_byte=300_000)
    assert "has not answered for 1 s" in fails("detect", address, "-o", tmp_path / "a.gpkg")


@needs_posix
def test_ctrl_c_ends_a_run_that_waits_for_a_server(address, tmp_path, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "600")
    plan(tmp_path, first_byte=0)
    heed_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"  # background jobs do not
    program = f"{heed_ctrl_c}; from aqe_engine.cli import main; main()"
    command = [sys.executable, "-c", program, "detect", address, "-o", tmp_path / "a.gpkg"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "refused.log").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (130, "Error: Stopped.\n")
