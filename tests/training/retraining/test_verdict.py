import numpy as np
import pytest
import shapely

from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.models.card import Card, ObjectClass
from aqe_training.evaluation import score
from aqe_training.retraining.verdict import ClassChange, compare
from aqe_training.sample import Checked, Sample

CLASSES = ("car", "ship")


def row_of_boxes(count, y):
    return np.array([(20 + 40 * index, y, 20, 10, 0) for index in range(count)], float).reshape(-1, 5)


def evaluation(labels, hits, false=(0, 0), knows=CLASSES):
    """Each argument is a count for cars and one for ships. False boxes score lower than hits."""
    boxes = np.concatenate([row_of_boxes(count, 20 + 40 * label) for label, count in enumerate(labels)])
    checked = (Checked(shapely.box(0, 0, 20_000, 200), frozenset(CLASSES)),)
    names = np.repeat(CLASSES, labels)
    window = (0, 0, 20_000, 200)
    sample = Sample("a", "a", "a.png", None, window, boxes, names, np.zeros(len(boxes), bool), checked)
    found = np.zeros(sum(hits) + sum(false), DETECTION)
    counts = [*hits, *false]
    found["box"] = np.concatenate([row_of_boxes(count, 20 + 40 * row) for row, count in enumerate(counts)])
    found["label"] = np.repeat([0, 1, 0, 1], counts)
    found["score"] = np.repeat([0.9, 0.9, 0.5, 0.5], counts)
    found["sigma_rad"] = 0.05
    return score([sample], [found], Card(name="m", classes=tuple(map(ObjectClass, knows))))


@pytest.mark.parametrize(
    ("labels", "old", "new", "verdict"),
    [
        ((100, 0), {"hits": (50, 0)}, {"hits": (90, 0)}, "better"),
        ((100, 0), {"hits": (90, 0)}, {"hits": (50, 0)}, "not better"),
        ((100, 0), {"hits": (90, 0)}, {"hits": (90, 0)}, "not better"),
        ((20, 0), {"hits": (11, 0)}, {"hits": (12, 0)}, "not better"),
        ((19, 0), {"hits": (0, 0)}, {"hits": (19, 0)}, "too few labels"),
        ((0, 0), {"hits": (0, 0)}, {"hits": (0, 0)}, "too few labels"),
        ((0, 0), {"hits": (0, 0), "false": (0, 30)}, {"hits": (0, 0), "false": (0, 2)}, "better"),
        ((100, 0), {"hits": (50, 0)}, {"hits": (90, 0), "false": (200, 0)}, "not better"),
        ((400, 30), {"hits": (100, 30)}, {"hits": (400, 10)}, "not better"),
    ],
    ids=[
        "a gain",
        "a loss",
        "no change",
        "one lucky box",
        "too few",
        "nothing held out",
        "rejections alone",
        "a gain in AP under a flood of false boxes",
        "one class pays for another",
    ],
)
def test_verdict(labels, old, new, verdict):
    assert compare(evaluation(labels, **old), evaluation(labels, **new), CLASSES).verdict == verdict


def test_the_summary_gives_the_evidence_and_names_what_got_worse():
    summary = compare(evaluation((400, 30), (100, 30)), evaluation((400, 30), (400, 10), (5, 0)), CLASSES).summary
    assert "from 300 to 25" in summary
    assert "worse at ship" in summary


def test_the_summary_quotes_the_map_that_the_card_will_hold():
    old = evaluation((400, 30), (0, 30))
    new = evaluation((400, 30), (400, 0))
    assert new.scores()["mAP50"] == 50
    assert "mAP50 from 50.0 to 50.0 over 430 labels" in compare(old, new, CLASSES).summary


def test_a_figure_that_does_not_exist_is_not_shown_as_zero():
    old = evaluation((0, 30), (0, 0), knows=("car",))
    new = evaluation((0, 30), (0, 30))
    assert compare(old, new, CLASSES).classes == [ClassChange("car", 0, None, None), ClassChange("ship", 30, None, 100)]
