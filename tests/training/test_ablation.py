import json

import pytest
from click.testing import CliRunner

from aqe_engine.cli import main
from aqe_engine.inference import tile_detector
from aqe_training.config import read_config
from aqe_training.crops import source
from aqe_training.paper.ablation import as_text
from aqe_training.paper.ablation_rows import TITLES, rows_by_table
from support.command import aqe, fails, succeeds
from support.toy import write_config, write_toy_set


@pytest.fixture
def command(tmp_path):
    loss = {"auxiliary": ["classification", "regression"]}
    config = write_config(tmp_path / "config.toml", architecture={"host": "faster-rcnn"}, loss=loss)
    return "ablate", write_toy_set(tmp_path / "data", 3, 1), "-o", tmp_path / "out", "--config", config, "--steps", 3


def trained(events):
    return [event["message"] for event in events if event.get("message", "").startswith("Training ")]


def test_the_whole_ablation_takes_eleven_runs_a_seed():
    tables = rows_by_table(read_config("faster-rcnn"))
    rows = [row for table in tables.values() for row in table.values()]
    assert list(tables) == list(TITLES)
    assert len({row.run for row in rows}) == len({row.config for row in rows}) == 11
    parts = [(r.config.architecture.angle, r.config.loss.sensitivity, r.xi) for r in tables["parts"].values()]
    assert parts[1:] == [("aqe", "none", 0), ("aqe", "gaussian", 0), ("aqe", "gaussian", 0.1)]
    assert (parts[0][0], tables["parts"]["baseline"].config.loss.auxiliary) == ("regression", ())


def test_a_table_shows_the_mean_and_the_spread():
    seeds = [{"mAP50": 70, "mAP75": 30}, {"mAP50": 72}, {"mAP50": 74, "mAP75": 40}]
    assert as_text("parts", {"baseline": seeds}).splitlines()[-1].split()[:5] == ["baseline", "72.00", "±", "2.00", "-"]


def test_each_run_is_trained_once_on_imagery_decoded_once(command, tmp_path, monkeypatch):
    atlases = []
    real = source.Atlas
    monkeypatch.setattr(source, "Atlas", lambda *arguments: atlases.append(1) or real(*arguments))
    _, events = aqe(*command, "--table", "parts", "--table", "cost", "--seeds", 1)
    assert (len(trained(events)), len(atlases)) == (3, 1)
    assert list(events[-1]["tables"]["parts"]) == ["baseline", "+ AQE", "+ Double-A", "+ NMS-AQ"]
    assert not [*tmp_path.rglob("*.onnx"), *tmp_path.rglob("*.partial")]

    # Without its auxiliary branches, the published head has one output more than the baseline: 128 weights, 1 bias.
    (baseline,), (whole,) = events[-1]["tables"]["cost"].values()
    assert whole["parameters_m"] - baseline["parameters_m"] == pytest.approx(129e-6)
    assert 0 < baseline["gflops"] < whole["gflops"] < 1.001 * baseline["gflops"]
    assert baseline["step_ms"] > 0

    _, events = aqe(*command, "--table", "xi", "--seeds", 2)
    assert trained(events) == ["Training aqe-r1-gaussian-gamma5-seed1."]
    assert [len(seeds) for seeds in events[-1]["tables"]["xi"].values()] == [2] * 5
    assert len({path.read_bytes() for path in tmp_path.glob("out/*gamma5*/weights.safetensors")}) == 2

    atlases.clear()
    text = CliRunner().invoke(main, [*map(str, command), "--table", "xi", "--seeds", "2"]).stdout
    assert "xi = 0.5" in text and "over 2 seeds" in text and not atlases


def test_each_xi_reaches_the_search(command, monkeypatch):
    seen = set()
    real = tile_detector.TileDetector.__call__
    monkeypatch.setattr(
        tile_detector.TileDetector, "__call__", lambda f, tiles: seen.add(f.model.card.xi) or real(f, tiles)
    )
    succeeds(*command, "--table", "xi", "--seeds", 1)
    assert seen == {0, 0.05, 0.1, 0.2, 0.5}


def test_a_folder_of_another_ablation_or_of_other_files_is_refused(command, tmp_path):
    mistyped = write_config(tmp_path / "mistyped.toml", architecture={"backbone": "resnet51"})
    assert "resnet51" in fails(*command, "--config", mistyped)
    succeeds(*command, "--table", "cost", "--seeds", 1)
    assert "other data or settings" in fails(*command, "--steps", 4)
    assert "holds other files" in fails(*command, "-o", tmp_path / "data")
    assert json.loads((tmp_path / "out/regression-seed0/cost.json").read_text())["steps"] == 3


def test_data_of_one_place_is_refused_before_any_training(tmp_path):
    assert "--val" in fails("ablate", write_toy_set(tmp_path / "data", 1, 0), "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
