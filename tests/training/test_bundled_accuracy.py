"""Floors under the bundled model's accuracy, by default settings, on a fifth of the validation images."""

import shutil

from support.command import succeeds
from support.places import reference


def test_fast_keeps_its_accuracy(tmp_path):
    val = reference("data/aerial15/val")
    for image in sorted(val.glob("images/*"))[::5]:
        shutil.copy(image, tmp_path)
        shutil.copy(val / "labelTxt" / f"{image.stem}.txt", tmp_path)
    scores = succeeds("evaluate", tmp_path, "--model", "fast", "--device", "cpu")["scores"]
    assert scores["mAP50"] > 67.5
    assert scores["mAP75"] > 43.5
    assert scores["median_angle_error_deg"] < 1.55
