import pytest
from desktop import SAMPLE, click, wait_until
from qgis.core import QgsGeometry
from review.analyst import execute, messages, press, rows, statuses
from review.made_up import Place, Thing

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.sweep_plan import SweepPlan, checked_for, lay_cells
from aqe_plugin.review.store.geopackage import from_blob


def test_cells_cover_the_area_once_and_each_touches_the_last(tmp_path):
    place = Place("EPSG:4326", 18.9, 69.6)
    review = Review(place.write(tmp_path / "a.gpkg"))
    area = place.square(0, 0, 300)
    cells = lay_cells(review, SweepPlan(area, 100, None, review.latest_run))
    assert len(cells) == 9
    assert sum(cell.area() for cell in cells) / area.area() == pytest.approx(1)
    assert QgsGeometry.unaryUnion(cells).area() / area.area() == pytest.approx(1)
    assert all(cell.intersection(last).length() > 0 for last, cell in zip(cells, cells[1:]))
    with pytest.raises(Refusal, match="90,000 cells"):
        lay_cells(review, SweepPlan(area, 1, None, review.latest_run))


def test_a_cell_is_checked_only_for_the_classes_that_cover_it_whole(cars, place):
    review = Review(cars)
    cell = place.square(0, 0, 20)
    with review.change("check") as tables:
        for east, classes in ((-15, {"car", "ship", "tank"}), (15, {"Car"}), (15, {"ship"})):
            decisions.check(tables, review, place.square(east, 0, 31), frozenset(classes), review.latest_run)
        assert checked_for(tables, cell) == {"car", "ship"}


def test_a_sweep_by_keyboard(start, cars, canvas):
    workbench = start(cars)
    session = workbench.session
    sweep = workbench.session.sweep
    assert not session.layers.shows_candidates()
    press("3", "Space")
    wait_until(lambda: sweep.cell, 10)
    assert session.layers.shows_candidates()
    assert canvas.extent().contains(sweep.cell.boundingBox())
    press("A")
    assert (rows(cars)[-1]["score"], rows(cars)[-1]["status"]) == (0.25, "accepted")
    assert session.selection.single.row["score"] == 0.15
    press("Space")
    assert "".join(status[0] for status in statuses(cars)) == "aaaaauuuuuua"
    assert workbench.progress.count.text() == "Cells checked: 1 of 4"
    press("Ctrl+Z")
    assert (sweep.position, sweep.checked, rows(cars, "checked_areas")) == (0, set(), [])
    press("Space")

    click(workbench.sweep_panel.start)
    assert not session.layers.shows_candidates()
    press("Space")
    wait_until(lambda: sweep.cell, 10)
    assert sweep.position == 1
    press("Space", "Space", "Space")
    assert workbench.sweep_panel.note.text().startswith("Every cell is checked")
    assert [row["classes"] for row in rows(cars, "checked_areas")] == ['["car", "ship", "tank"]'] * 4


def begin(workbench):
    press("3", "Space")
    wait_until(lambda: workbench.session.sweep.cell, 10)
    return workbench.session.sweep


def sweep_all(workbench):
    """Sweep with the defaults, and return the lists of classes and the ground that were recorded."""
    sweep = begin(workbench)
    press(*["Space"] * len(sweep.cells))
    assert sweep.cell is None
    areas = rows(workbench.session.review.path, "checked_areas")
    return {area["classes"] for area in areas}, QgsGeometry.unaryUnion([from_blob(area["geom"]) for area in areas])


def draw(workbench, place, name):
    review = workbench.session.review
    workbench.session.selection.add(review.ground.box(place.polygon(Thing(50, -20))), name, review.latest_run)


def test_a_search_for_one_class_is_swept_for_that_class_only(aqe, start, tmp_path):
    aqe("detect", SAMPLE, "-o", tmp_path / "a.gpkg", "--classes", "Small vehicle")
    workbench = start(tmp_path / "a.gpkg")
    assert sweep_all(workbench)[0] == {'["small-vehicle"]'}
    assert set(statuses(tmp_path / "a.gpkg")) == {"accepted"}


def test_a_drawn_class_joins_the_sweep_and_a_mere_change_of_class_does_not(start, place, tmp_path):
    path = place.write(tmp_path / "a.gpkg", [Thing(0, 0, name="ship")], classes=["ship"])
    workbench = start(path)
    selection = workbench.session.selection
    selection.select(workbench.session.review.detections([1]))
    selection.reclassify("tank")
    sweep = begin(workbench)
    press("Space")
    draw(workbench, place, "crane")
    assert "every “crane”, “ship” in it" in workbench.sweep_panel.note.text()
    assert sweep.checked == set(), "nobody looked for cranes in the first cell"
    press("Space")
    assert [row["classes"] for row in rows(path, "checked_areas")] == ['["ship"]', '["crane", "ship"]']
    press("Ctrl+Z", "Ctrl+Z")
    assert sweep.checked == {0}


@pytest.mark.parametrize("reason", ["outside the area", "no imagery"])
def test_ground_that_was_not_searched_is_not_swept(start, place, tmp_path, reason):
    raster = QgsGeometry.fromRect(place.square(0, 0, 200).boundingBox())
    searched = place.square(20, 30, 120)
    gap = raster.buffer(-0.01, 1).difference(searched)
    _, ground = sweep_all(start(place.write(tmp_path / "a.gpkg", unsearched=gap, reason=reason)))
    assert searched.contains(ground)
    assert ground.area() > 0.97 * searched.area()


def test_an_area_that_was_not_searched_at_all_is_refused(start, place, tmp_path):
    start(place.write(tmp_path / "a.gpkg", unsearched=place.square(0, 0, 300)))
    press("3", "Space")
    wait_until(lambda: "None of that area was searched" in messages(), 10)


def test_an_empty_review_is_checked_only_for_what_is_labelled(start, place, tmp_path):
    path = place.write(tmp_path / "a.gpkg", unsearched=place.square(0, 0, 300), reason="not detected")
    workbench = start(path)
    begin(workbench)
    press("Space")
    assert "Draw a first box" in messages()
    draw(workbench, place, "car")
    press("Space")
    assert [row["classes"] for row in rows(path, "checked_areas")] == ['["car"]']


def test_an_empty_review_that_was_then_searched_is_swept_as_that_search(start, place, tmp_path):
    whole = place.square(0, 0, 300)
    searched = place.square(0, 0, 80)
    path = place.write(tmp_path / "a.gpkg", unsearched=whole, reason="not detected")
    gap = whole.difference(searched)
    fresh = place.write(tmp_path / "b.gpkg", [Thing(0, 0, name="ship")], unsearched=gap, classes=["ship"])
    merge(Review(path), Review(fresh))
    classes, ground = sweep_all(start(path))
    assert classes == {'["ship"]'}
    assert searched.contains(ground)


def test_an_old_sweep_for_all_classes_counts_only_for_those_that_were_searched(place, tmp_path):
    review = Review(place.write(tmp_path / "a.gpkg", classes=["Ship"]))
    with review.change("check") as tables:
        decisions.check(tables, review, place.square(0, 0, 50), frozenset(), review.latest_run)
    execute(review.path, "UPDATE checked_areas SET classes = NULL")
    with review.read() as tables:
        assert checked_for(tables, place.square(0, 0, 20)) == {"ship"}
