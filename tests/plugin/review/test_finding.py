"""Find more like these, with the real engine; and round classes."""

import json

import pytest
from desktop import ENGINE_PYTHON, ROOT, screenshot, settle, wait_until
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from review.analyst import contents, drag, execute, messages, pixel, press, rows, type_class
from review.made_up import Place, Thing

from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.suggestions import take_suggestions
from aqe_plugin.review.store.geopackage import from_blob

HUTS = [Thing(22 * (n % 8) - 77, 77 - 22 * (n // 8), azimuth=25 * n, length=12, width=6) for n in range(64)]


@pytest.fixture
def camp(tmp_path, monkeypatch):
    """White huts on black ground, and a review of it without a box."""
    monkeypatch.setenv("AQE_PYTHON", str(ENGINE_PYTHON))
    Place().write(tmp_path / "truth.gpkg", HUTS)
    card = json.loads((ROOT / "resources/models/fast/card.json").read_text())
    return Place().write(tmp_path / "camp.gpkg", card=card)


def suggestions(path):
    return rows(path, "candidates", "found_by = 'examples'")


def huts_under(place, found):
    centres = [from_blob(row["geom"]).centroid() for row in found]
    return {n for n, hut in enumerate(HUTS) if any(map(place.polygon(hut).contains, centres))}


def on_page(workbench):
    return [box.fid for box in workbench.gallery_panel.gallery.page]


def test_a_few_drags_and_f_fill_the_gallery_and_each_page_searches_again(start, camp, place, canvas):
    workbench = start(camp, order=None)
    session = workbench.session
    finder = session.finder
    canvas.setExtent(place.square(0, 0, 200).boundingBox())
    press("F")
    assert "Draw five or ten examples first" in messages()
    press("N")
    drawn = [0, 18, 27, 45, 54]
    for n in drawn:
        a, b, c, d, _ = place.polygon(HUTS[n]).asPolygon()[0]
        ends = [type(a)((one.x() + other.x()) / 2, (one.y() + other.y()) / 2) for one, other in ((a, b), (c, d))]
        drag(canvas.viewport(), *(pixel(workbench, end) for end in ends))
        if n == drawn[0]:
            type_class(workbench, "-hut's <b>")
            canvas.setFocus()
            press("F")
            assert "Too few boxes" in messages()
    screenshot("finding-examples")
    press("F")
    assert workbench.tabs.currentWidget() is workbench.gallery_panel
    assert not workbench.commands.tool.drawing
    screenshot("finding-start")
    wait_until(workbench.gallery_panel.accept_page.isEnabled)
    screenshot("finding-page")
    first = suggestions(camp)
    assert huts_under(place, [row for row in first if row["confidence"] > 0.5]) == set(range(64)) - set(drawn)

    accepted = on_page(workbench)
    press("Space")
    shown = on_page(workbench)
    wait_until(lambda: finder.progress is not None)
    wait_until(lambda: not finder.busy)
    assert on_page(workbench) == shown, "the page on show stays"
    second = suggestions(camp)
    assert {row["fid"] for row in first} & {row["fid"] for row in second} == set(shown)
    assert set(session.queue.fids) == {*accepted, *(row["fid"] for row in second)}
    kept = rows(camp, where="status = 'accepted' AND found_by = 'examples'")
    assert len(kept) == len(accepted)
    assert huts_under(place, second) == huts_under(place, first) - huts_under(place, kept)

    press("Ctrl+Z")
    assert [(row["fid"], row["geom"]) for row in suggestions(camp)] == [(row["fid"], row["geom"]) for row in first]
    assert {box.fid for box in session.selection.detections} == set(accepted) == set(on_page(workbench))
    press("Ctrl+Z")
    wait_until(lambda: not session.queue.loading)
    assert (suggestions(camp), on_page(workbench), finder.class_name) == ([], [], None)
    assert len(rows(camp)) == len(drawn)

    press("F")
    workbench.progress.note.linkActivated.emit("stop")
    assert not finder.busy
    assert session.review.undone


def test_suggestions_replace_only_their_like_on_the_ground_that_was_searched(place, tmp_path):
    things = [Thing(20 * n - 70, 0, name="tent") for n in range(8)]
    path = place.write(tmp_path / "camp.gpkg", [things[0], things[1]._replace(name="car")], things[2:])
    model_candidate, old, spared, dropped, far, other = (row["fid"] for row in rows(path, "candidates"))
    execute(path, "UPDATE detections SET status = 'rejected' WHERE class = 'tent'")
    execute(path, f"UPDATE candidates SET found_by = 'examples' WHERE fid != {model_candidate}")
    execute(path, f"UPDATE candidates SET auto_decision = 'dropped' WHERE fid = {dropped}")
    execute(path, f"UPDATE candidates SET class = 'boat' WHERE fid = {other}")
    found = place.write(tmp_path / "found.gpkg", things[:6])
    before = contents(path)
    review = Review(path)
    ground = place.square(0, 0, 200).difference(place.square(50, 0, 10))

    assert take_suggestions(review, found, "Tent", {1: ground.asWkt()}, [spared], is_asked=True) == 2
    *stayed, on_the_car, renewed = rows(path, "candidates")
    assert [row["fid"] for row in stayed] == [model_candidate, spared, dropped, far, other]
    assert place.polygon(things[1]).contains(from_blob(on_the_car["geom"]).centroid())
    assert place.polygon(things[3]).contains(from_blob(renewed["geom"]).centroid())
    assert renewed["fid"] != old
    assert review.undo() == [], "nothing is put in hand"
    assert contents(path) == before


def test_a_round_class_is_drawn_square_has_no_azimuth_and_is_kept(start, cars, place, canvas, tmp_path):
    workbench = start(cars)
    canvas.setExtent(place.square(0, 0, 60).boundingBox())
    press("N")
    drag(canvas.viewport(), pixel(workbench, place.point(-20, 0)), pixel(workbench, place.point(-10, 0)))
    picker = workbench.commands.picker
    QTest.keyClicks(picker.text, "Parasol")
    QTest.keyClick(picker.text, Qt.Key.Key_Down)
    screenshot("finding-round")
    QTest.keyClick(picker.text, Qt.Key.Key_Return)
    settle()
    (parasol,) = rows(cars, where="status = 'added'")
    assert place.measure(parasol)[:2] == pytest.approx((10, 10), abs=0.5)
    assert workbench.commands.round.isChecked()
    assert Review(cars).is_round("parasol")

    review = workbench.session.review
    workbench.session.selection.add(review.ground.box(place.polygon(Thing(10, 10))), "parasol", review.latest_run)

    def azimuths():
        return [row["azimuth_deg"] for row in rows(cars, where="status = 'added'")]

    assert azimuths() == [None, None]
    canvas.setFocus()
    press("O")
    assert azimuths() == [None, pytest.approx(30, abs=0.1)]
    assert not workbench.commands.round.isChecked()
    press("Ctrl+Z")
    assert (azimuths(), review.is_round("parasol")) == ([None, None], True)

    later = place.write(cars.with_name("later.gpkg"), [Thing(-60, -60, name="parasol")], classes=["ship"])
    execute(later, "UPDATE detections SET azimuth_deg = 30")
    merge(review, Review(later))
    assert [row["azimuth_deg"] for row in rows(cars, where="run = 2")] == [None]

    workbench.session.selection.select(review.detections([1]))
    press("O")
    assert "Only a class of your own" in messages()
    assert not review.is_round("car")
