"""A review that learns, with the real engine's features: live confidence, the queue, finishing, and like boxes."""

import json
import shutil

import numpy as np
import pytest
from desktop import ENGINE_PYTHON, ROOT, click, screenshot, settle, wait_until
from qgis.PyQt.QtWidgets import QApplication
from review.analyst import choose, contents, execute, messages, press, rows, type_class
from review.made_up import Place, Thing

from aqe_plugin.aqe_contract.feature_cache import part_paths, read_part
from aqe_plugin.layer_files import saved
from aqe_plugin.review.core import decisions
from aqe_plugin.review.describer import cache_folder

CAR = "small-vehicle"
# Rows of twelve. Cars and vans are white on black ground, and the false boxes hold nothing.
CARS, VANS, FALSE, FAINT_CARS, FAINT_FALSE = (range(first, first + 12) for first in (1, 13, 25, 37, 49))
REAL = {*CARS, *VANS, *FAINT_CARS}


def row_of(north, score, length=5.0):
    places = range(12)
    return [Thing(14 * n - 77, north, 2, CAR, score + n / 500, 10 * n, length + n / 40, 2.2) for n in places]


@pytest.fixture(scope="module")
def _park(tmp_path_factory):
    folder = tmp_path_factory.mktemp("park")
    cars, vans, faint_cars = row_of(70, 0.5), row_of(40, 0.5, 9), row_of(-30, 0.38)
    Place().write(folder / "truth.gpkg", cars + vans + faint_cars)
    card = json.loads((ROOT / "resources/models/fast/card.json").read_text())
    card["classes"] = [{"name": CAR, "round": False}]
    path = Place().write(folder / "park.gpkg", cars + vans + row_of(5, 0.5), faint_cars + row_of(-65, 0.38), card=card)
    return path


@pytest.fixture
def park(_park, tmp_path, monkeypatch):
    monkeypatch.setenv("AQE_PYTHON", str(ENGINE_PYTHON))
    return shutil.copytree(_park.parent, tmp_path / "park") / _park.name


def rest(workbench):
    session = workbench.session
    wait_until(lambda: not (session.describer.busy or session.learning.busy or session.queue.busy))
    assert not session.describer.problem


def confidences(path):
    return {row["fid"]: row["confidence"] for table in ("detections", "candidates") for row in rows(path, table)}


def in_hand(workbench):
    return workbench.session.selection.single.fid


def decide(workbench, action, *fids):
    selection = workbench.session.selection
    selection.select(selection.read(fids))
    action(selection)
    rest(workbench)


def test_keys_teach_the_queue_and_finishing_keeps_what_is_real(start, park):
    before = contents(park)
    workbench = start(park, order=None)
    session = workbench.session
    queue = workbench.queue
    rest(workbench)
    assert contents(park) == before, "looking at a review writes nothing"
    at_first = queue.tally.outlook(None)
    press("A")
    screenshot("learning-start")
    decided = []
    for _ in range(12):
        decided.append(in_hand(workbench))
        press("A" if decided[-1] in REAL else "X")
        following = in_hand(workbench)
        rest(workbench)
        assert in_hand(workbench) == following == queue.fids[queue.position], "the box in hand stays"
    assert queue.fids[:12] == decided
    assert set(decided) & set(VANS), "by doubt alone, the faint candidates would all come first"
    outlook = queue.tally.outlook(None)
    assert sum(outlook.mistakes) < sum(at_first.mistakes) / 2
    assert (
        f"{outlook.mistakes.false:.0f} false, {outlook.mistakes.missed:.0f} missed"
        in workbench.progress.estimate.text()
    )
    screenshot("learning-queue")

    wait_until(lambda: not session.saver.busy)
    learnt = confidences(park)
    assert all((learnt[fid] > 0.5) == (fid in REAL) for fid in learnt.keys() - set(decided))

    unfinished = contents(park)
    click(workbench.progress.finish)
    dialog = wait_until(QApplication.activeModalWidget)
    assert dialog.after[0].text() == str(len(REAL - set(decided)))
    screenshot("learning-finish")
    click(dialog.finish_button)
    rest(workbench)
    screenshot("learning-finished")
    undecided = {table: rows(park, table, "status = 'unreviewed'") for table in ("detections", "candidates")}
    assert {(row["fid"], row["auto_decision"]) for row in undecided["detections"]} == {
        (fid, "kept") for fid in REAL - set(decided)
    }
    assert {row["auto_decision"] for row in undecided["candidates"]} == {"dropped"}
    assert (queue.fids, confidences(park)) == ([], learnt), "the machine's decisions teach nothing"

    workbench.activateWindow()  # as a window manager would
    wait_until(QApplication.focusWidget, 5)
    press("Ctrl+Z")
    rest(workbench)
    assert contents(park) == unfinished
    press(*["Ctrl+Z"] * 12)
    saved(park)  # as before an export, which must not have to wait for a pause
    assert confidences(park) == pytest.approx(
        {row["fid"]: row["confidence"] for rows in before.values() for row in rows}, abs=0.002
    )


def test_like_boxes_fill_the_gallery_and_a_few_of_a_new_class_sort_the_rest(start, park):
    workbench = start(park, order=None)
    gallery = workbench.gallery_panel
    rest(workbench)
    workbench.session.attempt(workbench.queue.go, workbench.queue.fids.index(VANS[3]))
    press("S")
    rest(workbench)
    wait_until(gallery.accept_page.isEnabled)
    assert set(workbench.queue.fids[:12]) == set(VANS)
    assert gallery.gallery.page[0].fid == VANS[3]
    screenshot("learning-similar")

    decide(workbench, lambda selection: selection.accept(), *CARS[::4])
    workbench.session.selection.select(workbench.session.selection.read(VANS[::4]))
    press("C")
    type_class(workbench, "van")
    rest(workbench)
    assert workbench.progress.note.text().startswith("9 may be of another class")
    assert workbench.session.prepare_finishing().spared == 9, "they are no false boxes, and must not be dropped"
    workbench.progress.note.linkActivated.emit("sort")
    rest(workbench)
    wait_until(gallery.accept_page.isEnabled)
    screenshot("learning-suggested")
    assert [gallery.gallery.suggestion_at(place) for place in range(10)] == ["van"] * 9 + [None]
    press("Space")
    assert {row["fid"] for row in rows(park, where="class = 'van' AND status = 'corrected'")} == set(VANS)


def test_checked_ground_and_duplicates_teach_as_they_do_in_the_shell(start, park, aqe):
    workbench = start(park, order=None)
    review = workbench.session.review
    (faint_car,) = review.detections([FAINT_CARS[0]])
    workbench.session.selection.add(review.box(faint_car), CAR, review.latest_run)
    with review.change("check cell") as tables:
        decisions.check(tables, review, Place().square(-63, -65, 40), frozenset([CAR]), review.latest_run)
    rest(workbench)
    saved(park)
    learnt = confidences(park)
    assert [fid for fid, confidence in learnt.items() if confidence == 0] == [FAINT_CARS[0], *FAINT_FALSE[:3]]
    aqe("learn", park, "-o", park.with_name("shell.gpkg"))
    assert confidences(park.with_name("shell.gpkg")) == pytest.approx(learnt, abs=0.02)


def test_the_cache_serves_again_and_gives_way_to_another_engines_features(start, page, park):
    workbench = start(park, order=None)
    rest(workbench)
    folder = cache_folder(park.resolve())
    (part,) = part_paths(folder)
    decide(workbench, lambda selection: selection.turn(90), 1)
    assert [len(read_part(path)) for path in part_paths(folder) if path != part] == [1]

    keys = read_part(part)["key"].copy()
    shutil.rmtree(folder)
    folder.mkdir()
    foreign = np.zeros(len(keys), [("key", "<u8"), ("features", "<f2", 7)])
    foreign["key"] = keys
    np.save(folder / "another-0.part.npy", foreign)
    (folder / "damaged-0.part.npy").write_bytes(b"\x93NUMPY")
    workbench = start(park, order=None)
    rest(workbench)
    decide(workbench, lambda selection: selection.reject(), *FALSE[:3])
    assert page.open(park), "closing a review stores what it has learnt"
    assert not (folder / "another-0.part.npy").exists()
    assert confidences(park)[FALSE[5]] < 0.5 < confidences(park)[CARS[5]]


def test_without_its_raster_a_review_says_that_it_does_not_learn_and_fetches_no_address(start, park):
    execute(park, "UPDATE runs SET source = 'http://127.0.0.1:9/away.tif'")
    workbench = start(park, order=None)
    wait_until(lambda: workbench.session.describer.problem)
    assert "Not learning" in workbench.progress.note.text()
    assert "away.tif" in workbench.session.describer.problem
    assert "127.0.0.1" not in workbench.session.describer.problem


def test_without_an_engine_the_queue_works_and_learnt_confidences_stay(start, cars, monkeypatch):
    monkeypatch.delenv("AQE_PYTHON", raising=False)
    execute(cars, "UPDATE detections SET confidence = 0.51 WHERE fid = 7")
    before = confidences(cars)
    workbench = start(cars, order=None)
    press("A")
    assert in_hand(workbench) == 7
    press("X", "S")
    settle()
    saved(cars)
    assert confidences(cars) == before
    assert "Set up the engine" in workbench.progress.note.text()
    assert "cannot be compared" in messages()
    choose(workbench, workbench.filters.order, "Worst angle first")
    assert workbench.queue.fids == [10, 9]
