"""ICDAR2015's precision, recall and F-measure."""

import cv2
import numpy as np
import pytest
from pytest import approx

from aqe_engine.geometry.boxes import DETECTION, corners
from aqe_engine.reporting import Silence
from aqe_training.evaluation.icdar import Tally, tally
from aqe_training.labels import read_labels
from support.command import fails, succeeds
from support.obb_exports import BOX, write_export


def write_set(folder, pictures, pixels=None):
    """Write each picture's (box, transcription) pairs, with the pictures and their labels in one folder."""
    folder.mkdir(exist_ok=True)
    pixels = np.full((320, 320, 3), 100, np.uint8) if pixels is None else pixels
    for index, words in enumerate(pictures, 1):
        cv2.imwrite(str(folder / f"img_{index}.png"), pixels[..., ::-1])
        lines = [",".join([*map(str, corners(np.array(box, float)).round().flat), text]) for box, text in words]
        (folder / f"gt_img_{index}.txt").write_text("\n".join(lines))
    return folder


def detections(*rows):
    found = np.zeros(len(rows), DETECTION)
    found["box"] = np.reshape([box for box, _ in rows], (-1, 5))
    found["score"] = [score for _, score in rows]
    return found


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_boxes_mostly_on_unreadable_text_do_not_count_and_each_word_matches_once(tmp_path):
    word = (50, 20, 60, 20, 0)
    unreadable = (100, 200, 200, 100, 0)
    pictures = [[(word, "Exit"), (unreadable, "###"), ((250, 50, 60, 20, 0), "missed")], [], [(word, "missed")]]
    samples = read_labels(write_set(tmp_path, pictures), Silence()).train
    first = detections(
        (word, 0.9),
        ((52, 20, 60, 20, 0), 0.8),  # the same word again
        ((275, 50, 60, 20, 0), 0.8),  # an IoU of 0.41
        ((50, 200, 20, 10, 0), 0.8),  # within the unreadable text, though with an IoU of 0.01
        ((198, 200, 20, 10, 0), 0.8),  # 60 % within it
        ((202, 200, 20, 10, 0), 0.8),  # 40 %
        ((250, 50, 60, 20, 0), 0.2),  # under the minimum score
    )
    counts = tally(samples, [first, detections((word, 0.5)), detections()], 0.3)
    assert counts == Tally(matches=1, detections=5, labels=3)
    assert counts.scores() == approx({"precision": 20, "recall": 100 / 3, "f_measure": 25})


def test_one_command_gives_the_figures(tmp_path):
    pixels = np.full((320, 320, 3), 100, np.uint8)
    for x in (44, 124, 204):
        pixels[40:48, x - 4 : x + 4] = (255, 0, 0)
    data = write_set(tmp_path / "test", [[((44, 44, *BOX), "found"), ((124, 44, 70, 70, 0), "###")]], pixels)
    succeeds("models", "add", write_export(tmp_path / "words.onnx", names={0: "text", 1: "other"}))
    command = "evaluate", data, "--model", "words", "--protocol", "icdar2015"
    assert succeeds(*command)["scores"] == approx({"precision": 50, "recall": 100, "f_measure": 200 / 3})
    assert "--report" in fails(*command, "--report", tmp_path / "report.html")
