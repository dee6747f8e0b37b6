"""`aqe models`, `aqe doctor`, and what a model folder and a run can and cannot do."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx
import pytest
from click.testing import CliRunner

import aqe_engine
from aqe_engine.cli import main
from aqe_engine.models.catalogue import models_folder
from support.command import aqe, fails, succeeds
from support.models import copy_of_fast
from support.places import SAMPLE


def listed():
    return {model["name"]: model for model in succeeds("models")["models"]}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_added_model_is_listed_and_used_by_name(is_zipped, tmp_path):
    source = copy_of_fast(tmp_path / "cars", {"small-vehicle": "car"})
    (source / "config.toml").write_text("steps = 9")
    (source / "setup.py").write_text("raise SystemExit")
    if is_zipped:
        source = shutil.make_archive(tmp_path / "cars", "zip", tmp_path, "cars")
    assert succeeds("models", "add", source)["name"] == "cars"
    assert not (models_folder() / "cars/setup.py").exists()
    assert (models_folder() / "cars/config.toml").read_text() == "steps = 9"
    assert (listed()["cars"]["default"], listed()["fast"]["default"]) == (False, True)
    assert "car" in succeeds("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", "cars")["counts"]
    assert "already a model named 'cars'" in fails("models", "add", source)


def test_a_folder_named_like_a_bundled_model_is_not_taken_for_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "car" in set(aqe_engine.detect(SAMPLE, model=copy_of_fast(Path("fast"), {"small-vehicle": "car"}))["class"])


def test_what_is_not_a_model_is_not_added(tmp_path):
    (tmp_path / "text.zip").write_text("junk")
    with zipfile.ZipFile(tmp_path / "escape.zip", "w") as archive:
        archive.writestr(f"../{tmp_path.name}/escaped.txt", "precious")
    (tmp_path / "broken.zip").write_bytes((tmp_path / "escape.zip").read_bytes().replace(b"precious", b"damaged!"))
    for source, cause in {
        tmp_path / "missing": "There is no file",
        tmp_path / "text.zip": "neither a model folder nor a zip",
        tmp_path / "escape.zip": "exactly one model",
        tmp_path / "broken.zip": "cannot be unpacked",
        copy_of_fast(tmp_path / "newer", format_version=2, classes="anything"): "newer AQE Detector",
        copy_of_fast(tmp_path / "classless", classes=[]): "not a valid model card",
        copy_of_fast(tmp_path / "twins", {"large-vehicle": "Small vehicle"}): "2 classes 'small-vehicle'",
        copy_of_fast(tmp_path / "remote", architecture={"backbone": "hf-hub:a/b"}): "not a valid model card",
    }.items():
        assert cause in fails("models", "add", source)
    assert not list(models_folder().iterdir())
    assert not list(tmp_path.parent.rglob("escaped.txt"))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_a_corrupt_zip_is_a_message_however_it_is_compressed(method, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "cars.zip", "w", method) as archive:
        archive.writestr("card.json", str(list(range(2000))))
    data = bytearray(path.read_bytes())
    data[50:150] = bytes([255] * 100)
    path.write_bytes(data)
    assert "cannot be unpacked" in fails("models", "add", path)


@pytest.mark.parametrize("digests", [{}, {"sha256": {}}], ids=["with digests", "without"])
@pytest.mark.parametrize("name", ["weights.safetensors", "float32.onnx", "int8.onnx"])
def test_a_model_with_a_truncated_file_is_not_added(name, digests, tmp_path):
    path = copy_of_fast(tmp_path / "cars", **digests) / name
    path.write_bytes(path.read_bytes()[:-5000])
    assert f"{name} is damaged" in fails("models", "add", path.parent)


@pytest.mark.parametrize("digests", [{}, {"sha256": {}}], ids=["with digests", "without"])
def test_a_graph_with_spoilt_weights_is_an_error_and_not_an_empty_result(digests, tmp_path):
    path = copy_of_fast(tmp_path / "cars", **digests) / "int8.onnx"
    succeeds(
        "detect", SAMPLE, "-o", tmp_path / "whole.gpkg", "--model", shutil.copytree(path.parent, tmp_path / "whole")
    )
    graph = onnx.load(path)
    first = next(each for each in graph.graph.initializer if len(each.dims) == 4 and len(each.raw_data) > 4000)
    first.raw_data = bytes(len(first.raw_data))
    onnx.save(graph, path)
    assert "int8.onnx is damaged" in fails("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", path.parent)


@pytest.mark.parametrize(
    "change", [{"gsd_m": [0.35, 0.2]}, {"classes": [{"name": "car", "length_m": [45, 2.2]}]}], ids=str
)
def test_reversed_limits_in_a_card_are_refused(change, tmp_path):
    model = copy_of_fast(tmp_path / "cars", **change)
    assert "smaller number first" in fails("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", model)


def test_a_model_may_be_only_an_onnx_graph(tmp_path):
    folder = copy_of_fast(tmp_path / "graph")
    for name in ("weights.safetensors", "int8.onnx"):
        (folder / name).unlink()
    succeeds("models", "add", folder)
    assert aqe_engine.detect(SAMPLE, model="graph").equals(aqe_engine.detect(SAMPLE, precision="float32"))


def test_a_model_is_not_added_into_a_folder_that_is_there(tmp_path):
    (copy_of_fast(models_folder() / "cars") / "card.json").unlink()
    assert "already a model named 'cars'" in fails("models", "add", copy_of_fast(tmp_path / "cars"))


def test_a_name_beyond_the_consoles_code_page_is_escaped():
    copy_of_fast(models_folder() / "boats", {"ship": "船"})
    outcome = CliRunner(charset="cp1252").invoke(main, ["models"], catch_exceptions=False)
    assert (outcome.exit_code, r"\u8239" in outcome.stdout) == (0, True)


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (b"{", "not a valid model card"),
        (b'{"a":' + b"[" * 500_000, "not a valid model card"),
        (rb'{"format_version": 1, "name": "\ud800"}', "not a valid model card"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
    ids=["cut short", "deep", "surrogate", "UTF-16"],
)
def test_one_damaged_model_does_not_hide_the_others(card, cause):
    (copy_of_fast(models_folder() / "bad") / "card.json").write_bytes(card)
    status, (warning, result) = aqe("models")
    assert (status, cause in warning["message"]) == (0, True)
    assert "fast" in [model["name"] for model in result["models"]]


class _Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("has_onnx", [False, True])
def test_a_model_folder_cannot_run_code(has_onnx, tmp_path):
    folder = copy_of_fast(tmp_path / "model")
    for path in [folder / "weights.safetensors", *folder.glob("*.onnx")]:
        path.write_bytes(pickle.dumps(_Marker(tmp_path / "ran")))
        if path.suffix == ".onnx" and not has_onnx:
            path.unlink()
    assert "damaged" in fails("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--model", folder)
    assert not (tmp_path / "ran").exists()


def test_doctor_runs_a_detection_and_lists_the_libraries():
    result = succeeds("doctor")
    assert (result["version"], result["models_folder"]) == (aqe_engine.__version__, str(models_folder()))
    assert "onnxruntime" in result["libraries"]


def test_detection_loads_no_torch_and_reports_to_nobody(tmp_path):
    watcher = """
import json, os, sys
seen = {"network": []}
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        seen["network"].append(event)
    if event == "import" and arguments[0] == "onnxruntime":
        seen["opted out"] = os.environ.get("ORT_DISABLE_TELEMETRY")
sys.addaudithook(watch)
from aqe_engine.cli import main
main(sys.argv[1:], standalone_mode=False)
print(json.dumps(seen | {"heavy": sorted({"torch", "timm", "pandas", "distributed"} & set(sys.modules))}))
"""
    (home := tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    command = [sys.executable, "-c", watcher, "detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--device", "cpu"]
    output = subprocess.check_output(command, env=environment | {"HOME": str(home)}, timeout=60)
    assert json.loads(output.splitlines()[-1]) == {"network": [], "opted out": "1", "heavy": []}
    assert not list(home.iterdir())


def test_standby_runs_the_command_that_it_is_handed(tmp_path):
    line = json.dumps(["detect", str(SAMPLE), "-o", str(tmp_path / "é.geojson"), "--json"]).encode()
    output = subprocess.check_output([sys.executable, "-m", "aqe_engine", "standby"], input=line, timeout=60)
    assert json.loads(output.splitlines()[-1])["output"] == str(tmp_path / "é.geojson")


def test_a_windows_without_the_cpp_runtime_is_told_what_to_install(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('DLL load failed while importing it')")
    line = json.dumps(["doctor", "--json"]).encode()
    command = [sys.executable, "-m", "aqe_engine", "standby"]
    ended = subprocess.run(command, input=line, capture_output=True, cwd=tmp_path, timeout=60)
    assert (ended.returncode, ended.stderr) == (1, b"")
    assert "Visual C++ Redistributable" in json.loads(ended.stdout)["message"]
