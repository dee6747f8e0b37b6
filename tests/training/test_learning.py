"""Each kind of network learns to find boxes and their angles. A guess at an angle would be off by over 20 degrees."""

import pytest

from support.command import succeeds
from support.toy import write_config, write_toy_set


def train(data, folder, **settings):
    config = write_config(folder / "config.toml", **settings)
    return succeeds("train", data, "-o", folder / "model", "--config", config, "--device", "cpu")["scores"]


def test_the_default_head_learns_every_angle(tmp_path):
    scores = train(write_toy_set(tmp_path / "data", striped=True), tmp_path, steps=600, mixed_precision=True)
    assert scores["mAP50"] > 90
    assert scores["median_angle_error_deg"] < 3


@pytest.mark.slow
@pytest.mark.parametrize("host", ["retinanet", "faster-rcnn", "roi-transformer", "redet"])
def test_a_host_with_the_published_head_learns_every_angle(host, tmp_path):
    """That head's angle must jump from 90 to -90 degrees, which takes it more steps, at a lower rate."""
    data = write_toy_set(tmp_path / "data", striped=True)
    scores = train(
        data,
        tmp_path,
        steps=900,
        architecture={"host": host, "angle": "aqe"} | ({"backbone": "reresnet10"} if host == "redet" else {}),
        optimiser={"rate": 2e-3},
        loss={"auxiliary": ["classification", "regression"]},
    )
    assert scores["mAP50"] > 90
    assert scores["median_angle_error_deg"] < 6
    found = succeeds("detect", data / "val/images", "-o", tmp_path / "found.gpkg", "--model", tmp_path / "model")
    assert sum(found["counts"].values()) == pytest.approx(36, abs=4)
