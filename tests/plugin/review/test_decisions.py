import json

import pytest
from review.analyst import contents, execute, rows
from review.made_up import Thing

from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection


@pytest.fixture
def selection(cars):
    selection = Selection(Review(cars))
    selection.select(selection.review.detections([1]))
    return selection


def check(review, ground, classes=frozenset({"car", "ship", "tank"})):
    with review.change("check") as tables:
        decisions.check(tables, review, ground, classes, review.latest_run)


def add(selection, place, name):
    review = selection.review
    selection.add(review.ground.box(place.polygon(Thing(50, -20))), name, review.latest_run)


def test_the_models_box_is_kept_once_through_many_corrections(selection, cars):
    model_box = rows(cars)[0]
    selection.turn(5)
    selection.reclassify("ship")
    selection.reject()
    selection.accept()
    assert (rows(cars)[0]["status"], rows(cars)[0]["class"]) == ("corrected", "ship")
    assert rows(cars, "originals") == [{**model_box, "detection": 1}]


def test_round_and_near_square_boxes_have_no_azimuth(selection, cars, place):
    selection.reclassify("tank")
    assert rows(cars)[0]["azimuth_deg"] is None
    selection.reclassify("car")
    assert rows(cars)[0]["azimuth_deg"] == pytest.approx(30, abs=0.02)
    selection.reshape(selection.review.ground.box(place.polygon(Thing(0, 0, length=4.5))))
    assert rows(cars)[0]["azimuth_deg"] is None


def test_a_drawn_box_has_no_score_and_is_removed_when_rejected(selection, cars, place):
    add(selection, place, "crane")
    selection.turn(1)
    selection.accept()
    row = rows(cars)[-1]
    assert (row["status"], row["score"], row["angle_sigma_deg"], row["run"]) == ("added", None, None, 1)
    assert rows(cars, "originals") == []
    selection.reject()
    assert len(rows(cars)) == 11


def test_a_corrected_candidate_becomes_a_detection_with_an_original(selection, cars, place):
    selection.pick(place.point(-60, 20), 0.1, with_candidates=True)
    selection.turn(1)
    assert len(rows(cars, "candidates")) == 1
    assert (rows(cars)[-1]["status"], rows(cars)[-1]["score"]) == ("corrected", 0.15)
    assert rows(cars, "originals")[0]["detection"] == rows(cars)[-1]["fid"]


def test_checking_ground_accepts_its_boxes_of_those_classes_only(selection, cars, place):
    selection.reject()
    check(selection.review, place.square(-40, 0, 140), frozenset({"car"}))
    assert [row["status"][0] for row in rows(cars)] == list("raaaaaauuuu")
    assert rows(cars, "checked_areas")[0]["classes"] == '["car"]'


def test_ground_checked_before_a_class_existed_is_not_checked_for_it(selection, cars, place):
    check(selection.review, place.square(0, 0, 50))
    execute(cars, "UPDATE checked_areas SET classes = NULL")
    add(selection, place, "crane")
    assert json.loads(rows(cars, "checked_areas")[0]["classes"]) == ["car", "ship", "tank"]


def test_a_bulk_correction_leaves_rejected_boxes_alone(selection, cars):
    selection.reject()
    selection.select(selection.review.detections([1, 2]))
    selection.reclassify("ship")
    selection.turn(5)
    assert [(row["class"], row["status"]) for row in rows(cars)[:2]] == [("car", "rejected"), ("ship", "corrected")]


def test_a_candidate_keeps_its_number_when_it_is_accepted(place, tmp_path):
    candidates = [Thing(east, 20, score=0.2) for east in (-40, -20, 0)]
    selection = Selection(Review(place.write(tmp_path / "a.gpkg", [Thing(0, 0)], candidates)))
    first, second, third = (row["fid"] for row in rows(selection.review.path, "candidates"))
    add(selection, place, "car")
    assert selection.single.fid > third
    numbers = []
    for east in (-20, 0, -40):
        selection.pick(place.point(east, 20), 0.1, with_candidates=True)
        selection.accept()
        numbers.append(selection.single.fid)
    assert numbers == [second, third, first]


def test_every_action_is_undone_and_redone_exactly(selection, cars, place):
    execute(cars, 'ALTER TABLE detections ADD COLUMN "my ""note" TEXT DEFAULT \'kept\'')
    review = selection.review
    states = [contents(cars)]
    for action in (
        selection.accept,
        lambda: selection.turn(90),
        lambda: selection.reclassify("ship"),
        selection.reject,
        lambda: check(review, place.square(0, 0, 150)),
        lambda: add(selection, place, "crane"),
        selection.reject,
        lambda: (selection.pick(place.point(-30, 20), 0.1, with_candidates=True), selection.accept()),
    ):
        action()
        assert contents(cars) != states[-1]
        states.append(contents(cars))
    for state in reversed(states[:-1]):
        review.undo()
        assert contents(cars) == state
    for state in states[1:]:
        review.redo()
        assert contents(cars) == state
