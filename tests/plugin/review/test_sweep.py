import pytest
from desktop import click, wait_until
from qgis.core import QgsGeometry
from review.analyst import press, rows, statuses
from review.made_up import Place

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core import decisions
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.core.sweep import Plan, is_checked, lay_cells


def test_cells_cover_the_area_once_and_each_touches_the_last(tmp_path):
    place = Place("EPSG:4326", 18.9, 69.6)
    review, area = Review(place.write(tmp_path / "a.gpkg")), place.square(0, 0, 300)
    cells = lay_cells(review, Plan(area, 100, None, review.latest_run))
    assert len(cells) == 9
    assert sum(cell.area() for cell in cells) / area.area() == pytest.approx(1)
    assert QgsGeometry.unaryUnion(cells).area() / area.area() == pytest.approx(1)
    assert all(cell.intersection(last).length() > 0 for last, cell in zip(cells, cells[1:]))
    with pytest.raises(Refusal, match="90,000 cells"):
        lay_cells(review, Plan(area, 1, None, review.latest_run))


def test_a_cell_is_checked_only_for_the_classes_that_cover_it_whole(cars, place):
    review, cell = Review(cars), place.square(0, 0, 20)
    with review.change("check") as tables:
        for east, classes in ((-15, None), (15, frozenset({"car"})), (15, frozenset({"ship"}))):
            decisions.check(tables, review, place.square(east, 0, 31), classes, review.latest_run)
        assert is_checked(tables, cell, frozenset({"car", "ship"}))
        assert not is_checked(tables, cell, frozenset({"car", "tank"}))
        assert not is_checked(tables, cell, None)


def test_a_sweep_by_keyboard(start, cars, canvas):
    workbench = start(cars)
    session, sweep = workbench.session, workbench.session.sweep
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
    assert [row["classes"] for row in rows(cars, "checked_areas")] == [None] * 4
