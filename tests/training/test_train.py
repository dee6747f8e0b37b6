"""`aqe train`, as a user runs it."""

import errno
import hashlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pyogrio
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner

from aqe_engine.cli import main
from aqe_engine.cli.console import JsonConsole
from aqe_engine.models.folder import open_model
from aqe_engine.network.weights import load_network
from aqe_training.config import Config, read_config
from support.command import aqe, fails, succeeds
from support.places import ROOT
from support.toy import write_config, write_toy_set

pytestmark = pytest.mark.usefixtures("without_onnx")

EVERY_STEP_SAVED = "from aqe_training.fitting import checkpoint; checkpoint.INTERVAL_S = -1"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_toy_set(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def command(data, tmp_path):
    def arguments(name="model", **changes):
        config = write_config(tmp_path / f"{name}.toml", **changes)
        return "train", data, "-o", tmp_path / name, "--config", config, "--device", "cpu"

    return arguments


def weights(folder):
    return hashlib.sha256((Path(folder) / "weights.safetensors").read_bytes()).hexdigest()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("angle", ["regression", "csl"])
def test_a_head_without_sigma_reports_none(angle, command, data, tmp_path):
    succeeds(*command(architecture={"angle": angle}))
    assert open_model(tmp_path / "model").card.xi == 0
    options = "--model", tmp_path / "model", "--min-score", 0.001
    succeeds("detect", data / "val/images/val0.png", "-o", tmp_path / "found.gpkg", *options)
    found = pyogrio.read_dataframe(tmp_path / "found.gpkg", layer="detections")
    assert len(found) and found[["angle_sigma_deg", "angle_quality"]].isna().all(axis=None)


def test_the_seed_decides_the_weights(command):
    first, again, other = (
        succeeds(*command(name, seed=seed))["output"] for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    assert weights(first) == weights(again) != weights(other)


def test_a_killed_run_goes_on_to_the_same_weights(command, tmp_path):
    arguments = command(steps=30)
    program = f"{EVERY_STEP_SAVED}; from aqe_engine.cli import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", program, *map(str, arguments), "--json"], stdout=subprocess.PIPE
    ) as run:
        for _ in run.stdout:
            if (tmp_path / "model.partial/checkpoint.safetensors").exists():
                run.kill()
    assert not (tmp_path / "model").exists()
    assert "other data or settings" in fails(*command(steps=31))

    _, events = aqe(*command(steps=30))
    (note,) = (each["message"] for each in events if each.get("message", "").startswith("Going on from step"))
    assert 0 < int(note.split()[-1].strip(".")) < 30
    assert weights(events[-1]["output"]) == weights(succeeds(*command("unbroken", steps=30))["output"])


def test_a_time_budget_ends_the_run(command, tmp_path):
    _, events = aqe(*command(steps=10**9), "--minutes", 0.005)
    training = [event for event in events if event.get("stage") == "Training"]
    assert training[-1]["done"] == training[-1]["total"]
    assert f"{4 * len(training):,} crops" in open_model(tmp_path / "model").card.training


def test_the_card_says_what_its_scores_were_measured_on(command, tmp_path):
    scores = succeeds(*command())["scores"]
    card = open_model(tmp_path / "model").card
    assert card.scores == scores
    assert card.scored_on == "36 held-out labels of bar, slab, from its validation data"
    assert read_config(str(tmp_path / "model/config.toml")) == read_config(str(tmp_path / "model.toml"))
    assert not (tmp_path / "model.partial").exists()


@pytest.mark.slow
def test_two_processes_train_one_model(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = ["-m", "aqe_engine", *map(str, command()), "--json"]
    run = subprocess.run([*launcher, *loopback, *arguments], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    assert [json.loads(line)["event"] for line in run.stdout.splitlines()].count("result") == 1
    assert "32 crops" in open_model(tmp_path / "model").card.training
    assert weights(tmp_path / "model") != weights(succeeds(*command("alone"))["output"])


@pytest.mark.parametrize("host", ["dense", "retinanet"])
def test_a_parents_classes_keep_their_weights_by_name(host, command, tmp_path):
    parent = open_model(Path(succeeds(*command("parent", architecture={"host": host}))["output"]))
    renamed = write_toy_set(tmp_path / "renamed", 3, 1)
    for file in renamed.rglob("*.txt"):
        file.write_text(file.read_text().replace("bar", "apple").replace("slab", "Slab"))
    config = write_config(tmp_path / "child.toml", parent=str(parent.folder), optimiser={"rate": 1e-12})
    child = open_model(Path(succeeds("train", renamed, "-o", tmp_path / "child", "--config", config)["output"]))
    assert (child.card.names, child.card.parent.hash) == (["Slab", "apple"], parent.hash)
    old, new = (safetensors.torch.load_file(model.weights) for model in (parent, child))
    key = next(key for key in old if key.endswith("classes.weight"))
    assert torch.equal(new[key].chunk(2)[0], old[key].chunk(2)[parent.card.names.index("slab")])
    assert load_network(child).code.width == 8


@pytest.mark.parametrize("boxes", [0, 1])
def test_too_few_boxes_are_refused(boxes, tmp_path):
    data = write_toy_set(tmp_path / "data", 1, 0)
    (labels,) = data.rglob("*.txt")
    labels.write_text("".join(labels.read_text().splitlines(keepends=True)[:boxes]))
    assert "label" in fails("train", data, "-o", tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_failures_name_their_cause_and_leave_earlier_models_whole(command, tmp_path, monkeypatch):
    earlier = Path(succeeds(*command("earlier"))["output"])
    before = contents(earlier)
    assert "never overwritten" in fails(*command("earlier"))
    assert "diverged" in fails(*command("wild", parent=str(earlier), steps=20, optimiser={"rate": 1e30}))

    def fill_disk(path, content, write=Path.write_bytes):
        write(path, content[: len(content) // 2] if path.name == "weights.safetensors" else content)
        if path.name == "weights.safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_disk)
        assert "disk is full" in fails(*command(parent=str(earlier)))
    assert not (tmp_path / "model").exists() and not (tmp_path / "wild").exists()
    assert contents(earlier) == before
    _, events = aqe(*command(parent=str(earlier)))
    assert {"event": "note", "message": "Going on from step 4."} in events and events[-1]["event"] == "result"


@pytest.mark.parametrize(
    ("file", "cause"),
    [("model.partial/thesis.txt", "is in the way"), ("model.partial/checkpoint.safetensors", "checkpoint is damaged")],
)
def test_what_lies_in_the_working_folder_is_named_and_kept(file, cause, command, tmp_path):
    (tmp_path / "model.partial").mkdir()
    (tmp_path / file).write_text("precious")
    assert cause in fails(*command())
    assert (tmp_path / file).read_text() == "precious"


def test_a_gpu_with_no_room_for_the_optimiser_is_named(command, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.GradScaler, "step", step)
    assert "Lower crops.batch" in fails(*command())


def test_an_output_that_cannot_be_written_is_refused_before_training(data, tmp_path):
    (tmp_path / "file").touch()
    for name in ("train", "retrain"):
        assert "Nothing can be written in" in fails(name, data, "-o", tmp_path / "file/model")


@pytest.mark.parametrize("name", ["train", "retrain"])
@pytest.mark.parametrize("minutes", ["nan", "inf", "0"])
def test_minutes_must_be_a_length_of_time(name, minutes, data, tmp_path):
    result = CliRunner().invoke(main, [name, str(data), "-o", str(tmp_path / "model"), "--minutes", minutes])
    assert result.exit_code == 2 and "--minutes" in result.output


def test_too_few_held_out_objects_to_calibrate_on_is_a_warning(command):
    assert any("Sigma is not calibrated" in event.get("message", "") for event in aqe(*command())[1])


def test_a_model_that_appears_during_the_run_is_not_overwritten(command, tmp_path, monkeypatch):
    def appear(*_, **__):
        (tmp_path / "model").mkdir(exist_ok=True)
        (tmp_path / "model/card.json").write_text("precious")

    monkeypatch.setattr(JsonConsole, "progress", appear)
    assert "never overwritten" in fails(*command())
    assert contents(tmp_path / "model") == {"card.json": b"precious"}


def test_held_out_data_within_the_data_is_not_trained_on(tmp_path):
    data = write_toy_set(tmp_path / "data", 3, 2)
    held_out = (data / "val").rename(data / "exam")
    succeeds("train", data, "--val", held_out, "-o", tmp_path / "model", "--config", write_config(tmp_path / "a.toml"))
    assert "cut from 3 images" in open_model(tmp_path / "model").card.training


@pytest.mark.parametrize("host", ["retinanet", "faster-rcnn", "roi-transformer"])
def test_a_host_that_diverges_says_so(host, command):
    assert "diverged" in fails(
        *command(steps=20, architecture={"host": host, "angle": "aqe"}, optimiser={"rate": 1e30})
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"step": 3}, "unknown field `step`"),
        ({"crops": {"size_px": 100}}, "crops.size_px"),
        ({"architecture": {"resolution_deg": 7}}, "architecture.resolution_deg"),
        ({"architecture": {"backbone": "resnet51"}}, "backbone resnet51"),
        ({"architecture": {"backbone": "test_convnext"}}, "strides 2 to 32"),
        ({"architecture": {"backbone": "test_vit"}}, "strides 2 to 32"),
    ],
)
def test_a_wrong_setting_is_named(changes, cause, command):
    assert cause in fails(*command(**changes))


BAD_CONFIGS = {
    "nested arrays": (b"steps = " + b"[" * 5000 + b"]" * 5000, "not a valid training config"),
    "nested tables": (b"crops = " + b"{a = " * 5000 + b"1" + b"}" * 5000, "not a valid training config"),
    "a dotted key": (b"a." * 20_000 + b"a = 1", "not a valid training config"),
    "a number of many digits": (b"steps = " + b"9" * 5000, "not a valid training config"),
    "too many steps": (b"steps = " + b"9" * 400, "steps"),
    "a vast seed": (b"seed = 99999999999999999999", "seed"),
    "infinity": (b"crops.memory_gb = inf", "memory_gb"),
    "not a number": (b"optimiser.rate = nan", "rate"),
    "a reversed range": (b"crops.scale = [1.7, 0.5]", "scale"),
    "a vanishing scale": (b"crops.scale = [1e-30, 1]", "scale"),
    "UTF-16": ("steps = 3".encode("utf-16"), "UTF-8"),
    "another file": (bytes(10**6), "too large"),
}


@pytest.mark.parametrize(("content", "cause"), BAD_CONFIGS.values(), ids=BAD_CONFIGS)
def test_a_bad_config_file_is_named_with_the_cause(content, cause, data, tmp_path):
    (tmp_path / "bad.toml").write_bytes(content)
    message = fails("train", data, "-o", tmp_path / "model", "--config", tmp_path / "bad.toml")
    assert cause in message.partition("bad.toml")[2]


def test_supplied_configs_are_found_by_name(data, tmp_path):
    names = fails("train", data, "-o", tmp_path / "model", "--config", "nothing").split(": ")[-1].strip(".").split(", ")
    hosts = {read_config(name).architecture.host for name in names}
    assert read_config("fast") == Config()
    assert hosts == {"dense", "retinanet", "faster-rcnn", "roi-transformer", "redet"}


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs/training.md").read_text()
    tables = {"architecture", "crops", "optimiser", "loss"}
    keys = {key for part in (Config(), *(getattr(Config(), name) for name in tables)) for key in part.__struct_fields__}
    retrainings_own = {"corrected", "added"}
    assert not [key for key in keys - tables - retrainings_own if f"`{key}`" not in manual]
