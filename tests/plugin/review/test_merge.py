from threading import Event

import pytest
from desktop import click, wait_until
from qgis.core import QgsGeometry
from qgis.PyQt.QtCore import QTimer
from qgis.PyQt.QtWidgets import QApplication, QFileDialog, QPushButton
from review.analyst import choose_from_menu, contents, execute, messages, press, rows
from review.made_up import CARD, Place, Thing

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.selection import Selection
from aqe_plugin.review.store.geopackage import connect, envelope, from_blob
from aqe_plugin.review.store.tables import writing


@pytest.fixture
def review(place, tmp_path):
    things = [Thing(east, 0) for east in (-80, -60, -40, -20, 0)]
    return Review(place.write(tmp_path / "old.gpkg", things, [Thing(20, 0, score=0.2)]))


def fold(review, path):
    return merge(review, Review(path))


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
    before = contents(review.path)
    stop = Event()
    stop.set()
    review.wait_for = lambda _, job: job(stop)
    with pytest.raises(Refusal, match="cancelled"):
        fold(review, place.write(tmp_path / "new.gpkg", [Thing(0, 50)]))
    with pytest.raises(Refusal, match="without a CRS"):
        fold(review, Place("").write(tmp_path / "picture.gpkg", [Thing(0, 50)], source="picture.tif"))
    with pytest.raises(Refusal, match="is the open review"):
        fold(review, review.path)
    assert (contents(review.path), len(rows(review.path, "runs"))) == (before, 1)


def test_detecting_again_from_the_page(page, start, detected, _detected):
    workbench = start(detected)
    press("Right", "X", "E", "A")
    reviewed = rows(detected, where="status != 'unreviewed'")
    boxes = len(rows(detected))
    assert page.merge(_detected)
    assert rows(detected, where="status != 'unreviewed'") == reviewed
    assert len(rows(detected)) == workbench.session.layers.detections.featureCount() == boxes
    assert f"New boxes to review: {boxes - 2}" in messages()


def test_a_long_merge_leaves_the_window_alive_and_can_be_cancelled(page, start, cars, place, tmp_path):
    review = start(cars).session.review
    before = contents(cars)
    fresh = place.write(tmp_path / "new.gpkg", [Thing(0, 0)])
    wait_for = review.wait_for
    review.wait_for = lambda label, job: wait_for(label, lambda stop: stop.wait(20) and job(stop))
    QTimer.singleShot(0, lambda: click(QApplication.activeModalWidget().findChild(QPushButton)))
    assert not page.merge(fresh)
    assert "cancelled" in messages()
    assert (contents(cars), review.done) == (before, [])


def test_a_note_on_an_unreviewed_box_keeps_it(review, place, tmp_path):
    execute(review.path, 'ALTER TABLE detections ADD "my ""note" TEXT')
    with review.change("notes") as tables:
        for fid, note in ((1, "ask the port"), (2, "red"), (3, "")):
            tables.update("detections", tables.row("detections", fid), {'my "note': note})
    assert fold(review, place.write(tmp_path / "new.gpkg", [Thing(-80, 0), Thing(-40, 0)])) == (1, 1)
    assert [row['my "note'] for row in rows(review.path)] == ["ask the port", "red", None]


def everything(path):
    tables = ["unsearched", "runs", "gpkg_ogr_contents"]
    for table in ("detections", "candidates"):
        index = {entry.pop("id"): tuple(entry.values()) for entry in rows(path, f"rtree_{table}_geom")}
        # The index has single precision, which is half a metre here.
        assert index == {row["fid"]: pytest.approx(envelope(row["geom"]), abs=1) for row in rows(path, table)}
    return contents(path), {table: rows(path, table) for table in tables}


def test_merges_and_the_decisions_round_them_are_undone_and_redone_exactly(place, tmp_path):
    things = [Thing(-80, 0), Thing(-60, 0), Thing(-40, 0)]
    faint = [Thing(20, 0, score=0.2)]
    review = Review(place.write(tmp_path / "old.gpkg", things, faint, unsearched=place.square(60, 60, 40)))
    again = [Thing(-80, 0), Thing(-60, 1), Thing(20, 0), Thing(0, 50)]
    other = place.write(tmp_path / "other.gpkg", again, unsearched=place.square(0, 0, 9), source="other.tif")
    states = [everything(review.path)]
    for action in (
        lambda: selected(review, 1).turn(5),
        lambda: fold(review, place.write(tmp_path / "new.gpkg", again, [Thing(60, 0, score=0.2)])),
        lambda: selected(review, 2).reject(),
        lambda: fold(review, other),
    ):
        action()
        states.append(everything(review.path))
        assert states[-1] != states[-2]
    for _ in range(2):
        for state in reversed(states[:-1]):
            review.undo()
            assert everything(review.path) == state
        assert list(review.runs) == [1]
        for state in states[1:]:
            review.redo()
            assert everything(review.path) == state


def test_undoing_a_merge_from_the_keyboard(page, start, cars, place, tmp_path):
    workbench = start(cars)
    before = contents(cars)
    layer = workbench.session.layers.detections
    assert page.merge(place.write(tmp_path / "new.gpkg", [Thing(0, 0)]))
    assert workbench.commands.undo.toolTip() == "Undo merge"
    press("3", "Space")
    wait_until(lambda: workbench.session.sweep.cell, 10)
    press("Ctrl+Z")
    wait_until(lambda: not workbench.queue.loading)
    assert (contents(cars), layer.featureCount(), workbench.queue.fids) == (before, 11, [10, 9])
    assert workbench.session.sweep.cell is None, "its run is gone"
    press("Ctrl+Y")
    assert layer.featureCount() == 1


def test_a_merge_is_not_undone_over_a_note_that_was_made_since(review, place, tmp_path):
    before = rows(review.path)
    fold(review, place.write(tmp_path / "new.gpkg", [Thing(0, 50)]))
    execute(review.path, "ALTER TABLE detections ADD note TEXT")
    with writing(review.path) as tables:
        noted = tables.update("detections", rows(review.path)[0], {"note": "ask the port"})
    with pytest.raises(Refusal, match="would lose a note"):
        review.undo()
    assert rows(review.path) == [noted]
    with writing(review.path) as tables:
        tables.update("detections", noted, {"note": None})
    review.undo()
    assert rows(review.path) == [row | {"note": None} for row in before]


def test_an_object_that_is_found_again_keeps_its_number(review, place, tmp_path):
    last_fid = rows(review.path, "candidates")[-1]["fid"]
    fold(review, place.write(tmp_path / "new.gpkg", [Thing(0, 50), Thing(-20, 1)], [Thing(-60, 0, score=0.2)]))
    found_again, new = (row["fid"] for row in rows(review.path))
    assert found_again == 4
    assert new > last_fid
    assert from_blob(rows(review.path)[0]["geom"]).contains(place.point(-20, 0))
    assert [row["fid"] for row in rows(review.path, "candidates")] == [2]


def test_classes_match_however_they_were_typed(place, tmp_path):
    card = {**CARD, "classes": [{"name": "small-vehicle", "round": False}, *CARD["classes"]]}
    things = [Thing(0, 0, name="small-vehicle"), Thing(30, 0, name="Small_vehicle"), Thing(60, 0)]
    review = Review(place.write(tmp_path / "old.gpkg", things, card=card))
    fold(review, place.write(tmp_path / "new.gpkg", classes=["Small vehicle"], card=card))
    assert [row["class"] for row in rows(review.path)] == ["car"]


def test_a_raster_whose_pixels_have_changed_is_refused(place, tmp_path):
    review = Review(place.write(tmp_path / "old.gpkg", [Thing(0, 0)], checksum="aa"))
    with pytest.raises(Refusal, match=r"scene.tif holds other pixels.*on its own"):
        fold(review, place.write(tmp_path / "changed.gpkg", checksum="bb"))
    assert len(rows(review.path)) == 1
    fold(review, place.write(tmp_path / "other.gpkg", checksum="bb", source="other.tif"))
    fold(review, place.write(tmp_path / "earlier-release.gpkg"))
    fold(review, place.write(tmp_path / "same.gpkg", checksum="aa"))
    assert list(review.runs) == [1, 2, 3, 4]


def test_an_old_sweep_does_not_hide_boxes_of_classes_or_ground_that_were_never_searched(place, tmp_path):
    review = Review(place.write(tmp_path / "old.gpkg", classes=["ship"], unsearched=place.square(50, 0, 40)))
    with review.change("check") as tables:
        decisions.check(tables, review, place.square(0, 0, 180), frozenset(), review.latest_run)
    execute(review.path, "UPDATE checked_areas SET classes = NULL")
    things = [Thing(0, 0, name="ship"), Thing(50, 0, name="ship"), Thing(-50, 0)]
    assert fold(review, place.write(tmp_path / "new.gpkg", things)) == (2, 1)
    (area,) = rows(review.path, "checked_areas")
    assert (area["classes"], from_blob(area["geom"]).contains(place.point(50, 0))) == ('["ship"]', False)


def test_a_run_from_a_shell_is_merged_unless_it_holds_decisions(page, start, cars, review, monkeypatch):
    start(cars)
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(review.path), ""))
    selected(review, 1).accept()
    choose_from_menu(page.reviews_menu, "Merge a run into this review…")
    assert "decisions of its own" in messages()
    review.undo()
    choose_from_menu(page.reviews_menu, "Merge a run into this review…")
    assert [row["run"] for row in rows(cars)] == [2] * 5


def test_a_runs_outline_comes_into_the_reviews_crs(cars, place, tmp_path):
    degrees = Place("EPSG:4326")
    fresh = degrees.write(tmp_path / "b.gpkg", source="other.tif")
    with connect(fresh) as database:
        database.execute("UPDATE runs SET outline_wkt = ?", [degrees.square(0, 0, 200).asWkt()])
    fold(Review(cars), fresh)
    run = rows(cars, "runs")[-1]
    assert QgsGeometry.fromWkt(run["outline_wkt"]).hausdorffDistance(place.square(0, 0, 200)) < 0.01
    assert run["area_wkt"] is None
