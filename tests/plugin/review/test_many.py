"""Deciding on many boxes at once: by selecting them, or by letting their confidence finish the rest."""

import pytest
from desktop import click, screenshot, settle, wait_until
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from review.analyst import LEFT, MODIFIERS, PLAIN, choose, contents, execute, press, rows, statuses, type_class
from review.made_up import Thing

from aqe_plugin.review.core import review
from aqe_plugin.review.store.geopackage import to_blob
from aqe_plugin.review.store.queries import has_decisions, labelled_classes
from aqe_plugin.review.store.tables import writing


def initials(path):
    return "".join(status[0] for status in statuses(path))


def test_rows_of_the_queue_are_decided_together(start, cars):
    workbench = start(cars)
    workbench.queue.refilter(cut_deg=0)
    wait_until(lambda: not workbench.queue.loading)
    table = workbench.queue_panel.table
    for row, held in ((0, PLAIN), (2, MODIFIERS["Shift"]), (4, MODIFIERS["Ctrl"])):
        QTest.mouseClick(table.viewport(), LEFT, held, table.visualRect(table.model().index(row, 0)).center())
    press("X")
    assert (initials(cars), workbench.session.selection.single.fid) == ("uuuuururrru", 5)
    press("Shift+Down", "A")
    assert initials(cars) == "uuuaarurrru"
    press("Ctrl+Z", "Ctrl+Z")
    assert set(initials(cars)) == {"u"}


def test_qgiss_own_selection_is_decided_and_its_tool_is_kept(start, cars, iface, canvas, monkeypatch):
    monkeypatch.setattr(review, "MANY_ROWS", 2)  # so that the work goes to another thread
    workbench = start(cars, order=None)
    detections, candidates = workbench.session.layers.boxes()
    iface.setActiveLayer(detections)
    iface.actionSelectRectangle().trigger()
    tool = canvas.mapTool()
    canvas.setFocus()
    detections.selectByExpression('"score" > 0.66')
    candidates.selectByIds([13])
    press("C")
    type_class(workbench, "van")
    assert [row["fid"] for row in rows(cars, where="class = 'van'")] == [8, 9, 10, 13]
    assert canvas.mapTool() is tool
    detections.selectByIds([1])
    workbench.session.attempt(workbench.queue.go, 0)
    assert detections.selectedFeatureIds() == []
    press("Ctrl+Z")
    assert (set(initials(cars)), len(rows(cars, "candidates"))) == ({"u"}, 2)


def test_the_gallery_has_the_queues_filters_and_decides_on_candidates(start, cars, page):
    workbench = start(cars, order=None)
    filters = workbench.filters
    press("2")
    click(filters.more)
    most, _ = filters.limits["most_confidence"]
    most.setFocus()
    most.selectAll()
    QTest.keyClicks(most, "10")
    QTest.keyClick(most, Qt.Key.Key_Return)
    wait_until(lambda: workbench.queue.fids == [13, 12], 5)
    wait_until(workbench.gallery_panel.accept_page.isEnabled)
    screenshot("review-filters")
    assert filters.more.text() == "1"
    assert page.minimumSizeHint().height() <= 480
    press("Space")
    assert (statuses(cars)[-2:], rows(cars, "candidates")) == (["accepted"] * 2, [])
    assert [box.status for box in workbench.gallery_panel.gallery.page] == ["accepted"] * 2


@pytest.fixture
def doubtful(place, tmp_path):
    """Detections 1 to 4, of which the last three are unsure; and candidates 5 to 7, of which 6 lies on box 1."""
    things = [Thing(20 * n, 0, name=name) for n, name in enumerate(("car", "car", "car", "ship"))]
    path = place.write(tmp_path / "a.gpkg", things, [Thing(0, 30), Thing(0, 0, name="ship"), Thing(0, 60)])
    execute(path, "UPDATE detections SET confidence = 0.2 WHERE fid > 1")
    execute(path, "UPDATE candidates SET confidence = 0.1 WHERE fid = 7")
    execute(path, "ALTER TABLE detections ADD COLUMN note TEXT")
    execute(path, "UPDATE detections SET note = 'ask again' WHERE fid = 3")
    return path


def placed(path):
    return {
        table: {row["fid"]: row["auto_decision"] for row in rows(path, table)} for table in ("detections", "candidates")
    }


def finish(workbench, least=0.5):
    finished = workbench.session.prepare_finishing().finish(least)
    wait_until(lambda: not workbench.queue.loading)
    settle()
    return finished


def test_finishing_spares_notes_makes_no_twins_and_is_nobodys_word(start, doubtful):
    workbench = start(doubtful, order=None)
    before = contents(doubtful)
    assert finish(workbench) == (2, 1)
    assert placed(doubtful) == {
        "detections": {1: "kept", 3: None, 5: "kept"},
        "candidates": dict.fromkeys((2, 4, 6, 7), "dropped"),
    }
    with workbench.session.review.read() as tables:
        assert (has_decisions(tables), labelled_classes(tables)) == (False, [])
    assert workbench.queue.fids == [3]

    choose(workbench, workbench.filters.status, "Dropped by confidence")
    workbench.session.attempt(workbench.queue.go, workbench.queue.fids.index(2))
    press("A")
    assert [(row["status"], row["auto_decision"]) for row in rows(doubtful, where="fid = 2")] == [("accepted", None)]
    press("Ctrl+Z", "Ctrl+Z")
    assert contents(doubtful) == before


def test_finishing_keeps_to_the_chosen_class_and_can_be_done_again(start, doubtful):
    workbench = start(doubtful, order=None)
    choose(workbench, workbench.filters.class_name, "car")
    finish(workbench)
    assert placed(doubtful)["detections"] == {1: "kept", 3: None, 4: None, 5: "kept"}
    finish(workbench, 0.15)
    assert placed(doubtful)["candidates"] == {6: None, 7: "dropped"}


def test_finishing_moves_nothing_on_checked_ground(start, doubtful, place):
    with writing(doubtful) as tables:
        ground = to_blob(place.square(10, 15, 40), 32631)
        tables.insert("checked_areas", {"geom": ground, "classes": '["car"]', "run": 1})
    assert finish(start(doubtful, order=None)) == (1, 0)
    assert placed(doubtful)["detections"] == {1: "kept", 2: "kept", 3: None}
