from threading import Event

import pytest
from desktop import click
from qgis.core import QgsCoordinateTransform, QgsProject
from qgis.PyQt.QtCore import QTimer
from qgis.PyQt.QtWidgets import QApplication, QFileDialog, QPushButton
from review.analyst import choose_from_menu, contents, execute, messages, press, rows
from review.made_up import Place, Thing

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.geopackage import from_blob
from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.gui import merge_dialog


@pytest.fixture
def review(place, tmp_path):
    things = [Thing(east, 0) for east in (-80, -60, -40, -20, 0)]
    return Review(place.write(tmp_path / "old.gpkg", things, [Thing(20, 0, score=0.2)]))


def fold(review, path, stop=None):
    fresh = Review(path)
    transform = QgsCoordinateTransform(fresh.ground.crs, review.ground.crs, QgsProject.instance())
    merged = merge(review, fresh, transform, stop or Event())
    review.take_up_merge()
    return merged


def selected(review, fid):
    selection = Selection(review)
    selection.select(review.detections([fid]))
    return selection


def test_decisions_stand_and_the_rest_is_replaced(review, place, tmp_path):
    selected(review, 1).accept()
    selected(review, 2).reject()
    selected(review, 3).reshape(review.ground.box(place.polygon(Thing(-40, 30))))
    reviewed = rows(review.path)[:3]
    again = [Thing(-79, 0), Thing(-60, 0, name="ship"), Thing(-40, 0), Thing(-40, 30), Thing(-20, 1), Thing(20, 0)]
    faint = [Thing(-60, 0, score=0.2), Thing(60, 0, score=0.2)]
    assert fold(review, place.write(tmp_path / "new.gpkg", again, faint)) == (2, 4)
    assert rows(review.path)[:3] == reviewed
    assert [(row["status"], row["run"]) for row in rows(review.path)[3:]] == [("unreviewed", 2)] * 2
    (candidate,) = rows(review.path, "candidates")
    assert from_blob(candidate["geom"]).contains(place.point(60, 0))
    assert list(review.runs) == [1, 2]


def test_boxes_stay_where_the_new_run_did_not_look(review, place, tmp_path):
    fold(review, place.write(tmp_path / "ships.gpkg", classes=["ship"]))
    assert len(rows(review.path)) == 5
    fold(review, place.write(tmp_path / "part.gpkg", unsearched=place.square(-70, 0, 40)))
    assert [row["fid"] for row in rows(review.path)] == [1, 2]
    assert rows(review.path, "unsearched") == []


def test_another_raster_in_another_crs_adds_no_duplicates(review, place, tmp_path):
    things = [Thing(0, 0, score=0.9), Thing(0, 50), Thing(-20, 0, name="ship", length=60, width=30)]
    fold(review, Place("EPSG:3857").write(tmp_path / "new.gpkg", things, source="other.tif"))
    assert [row["run"] for row in rows(review.path)] == [1, 1, 1, 1, 2, 2, 2]
    assert place.measure(rows(review.path)[4]) == pytest.approx((10, 4, 30), abs=0.02)


def test_new_boxes_on_checked_ground_are_only_candidates(review, place, tmp_path):
    with review.change("check") as tables:
        decisions.check(tables, review, place.square(0, 50, 60), frozenset({"car"}), review.latest_run)
    fold(review, place.write(tmp_path / "new.gpkg", [Thing(0, 50), Thing(15, 60, name="ship")]))
    assert [row["class"] for row in rows(review.path)] == ["ship"]
    assert [row["class"] for row in rows(review.path, "candidates")] == ["car"]


def test_a_cancelled_or_impossible_merge_changes_nothing(review, place, tmp_path):
    before, stop = contents(review.path), Event()
    stop.set()
    with pytest.raises(Refusal, match="cancelled"):
        fold(review, place.write(tmp_path / "new.gpkg", [Thing(0, 50)]), stop)
    with pytest.raises(Refusal, match="without a CRS"):
        fold(review, Place("").write(tmp_path / "picture.gpkg", [Thing(0, 50)], source="picture.tif"))
    with pytest.raises(Refusal, match="is the open review"):
        fold(review, review.path)
    assert (contents(review.path), len(rows(review.path, "runs"))) == (before, 1)


def test_detecting_again_from_the_page(page, start, detected, _detected):
    workbench = start(detected)
    press("Right", "X", "E", "A")
    reviewed, boxes = rows(detected, where="status != 'unreviewed'"), len(rows(detected))
    assert page.merge(_detected)
    assert rows(detected, where="status != 'unreviewed'") == reviewed
    assert len(rows(detected)) == workbench.session.layers.detections.featureCount() == boxes
    assert f"New boxes to review: {boxes - 2}" in messages()


def test_a_long_merge_leaves_the_window_alive_and_can_be_cancelled(page, start, cars, place, tmp_path, monkeypatch):
    start(cars)
    before, fresh = contents(cars), place.write(tmp_path / "new.gpkg", [Thing(0, 0)])
    monkeypatch.setattr(merge_dialog, "merge", lambda *arguments: arguments[-1].wait(20) and merge(*arguments))
    QTimer.singleShot(0, lambda: click(QApplication.activeModalWidget().findChild(QPushButton)))
    assert not page.merge(fresh)
    assert "cancelled" in messages()
    assert contents(cars) == before


def test_a_note_on_an_unreviewed_box_keeps_it(review, place, tmp_path):
    execute(review.path, 'ALTER TABLE detections ADD "my ""note" TEXT')
    with review.change("notes") as tables:
        for fid, note in ((1, "ask the port"), (2, "red"), (3, "")):
            tables.update("detections", tables.row("detections", fid), {'my "note': note})
    assert fold(review, place.write(tmp_path / "new.gpkg", [Thing(-80, 0), Thing(-40, 0)])) == (1, 1)
    assert [row['my "note'] for row in rows(review.path)] == ["ask the port", "red", None]


def test_decisions_from_before_a_merge_can_still_be_undone_and_redone(review, place, tmp_path):
    selected(review, 1).turn(5)
    fold(review, place.write(tmp_path / "new.gpkg", [Thing(-80, 0), Thing(0, 50)]))
    merged = contents(review.path)
    review.undo()
    assert [(row["status"], row["run"]) for row in rows(review.path)] == [("unreviewed", 1), ("unreviewed", 2)]
    review.redo()
    assert contents(review.path) == merged


def test_a_run_from_a_shell_is_merged_unless_it_holds_decisions(page, start, cars, review, monkeypatch):
    start(cars)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(review.path), ""))
    selected(review, 1).accept()
    choose_from_menu(page.reviews_menu, "Merge a run into this review…")
    assert "decisions of its own" in messages()
    review.undo()
    choose_from_menu(page.reviews_menu, "Merge a run into this review…")
    assert [row["run"] for row in rows(cars)] == [2] * 5
