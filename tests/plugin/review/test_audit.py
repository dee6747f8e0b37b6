"""The ground and cells of an audit, and what it stores."""

import numpy as np
import pytest
from desktop import wait_until
from review.analyst import messages, press, rows
from review.made_up import Place, Thing

from aqe_plugin.aqe_contract.audit import BASELINE
from aqe_plugin.review.core.merge import merge
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.shapes import union

CARS = frozenset(["car"])


@pytest.fixture(autouse=True)
def small_cells(monkeypatch):
    monkeypatch.setattr("aqe_plugin.review.session.CELL_PX", 50)


def audit(workbench, area=None):
    workbench.audit(area, CARS)
    wait_until(lambda: workbench.session.sweep.audit or messages())
    return workbench.session.sweep


@pytest.mark.parametrize("crs", ["EPSG:32631", "EPSG:4326", ""])
def test_the_cells_tile_the_searched_part_of_the_zones(start, tmp_path, crs):
    place = Place(crs)
    things = [Thing(-50, 0), Thing(50, 0), Thing(-50, 20, name="ship"), Thing(-50, 90)]
    gap = place.square(200, 0, 400)
    path = place.write(tmp_path / "a.gpkg", things, [Thing(-30, 0, score=0.2)], unsearched=gap)
    zone = place.polygon(Thing(0, 0, azimuth=80, length=170, width=90))
    sweep = audit(start(path), zone)
    wanted = zone.difference(gap).area()
    assert sum(cell.area() for cell in sweep.cells) == pytest.approx(wanted, rel=0.03)
    assert union(sweep.cells).intersection(zone.difference(gap)).area() == pytest.approx(wanted, rel=0.03)
    (stored,) = rows(path, "audits")
    assert stored["population"] == len(sweep.cells)
    confidences = [rows(path, table)[0]["confidence"] for table in ("detections", "candidates")]
    assert np.frombuffer(stored["baseline"], BASELINE)["expected"] == pytest.approx(confidences)
    assert rows(path, "audit_cells")[-1]["chance"] == 1


def test_a_new_draw_leaves_out_checked_ground_and_takes_in_the_decisions(start, cars):
    workbench = start(cars)
    sweep = audit(workbench)
    press("Space", "Space")
    workbench.session.selection.select(sweep.review.detections(range(1, 11)))
    workbench.session.selection.accept()
    checked = union(sweep.cells[:2])
    workbench.sweep_panel.afresh.click()
    wait_until(lambda: sweep.audit)
    first, second = rows(cars, "audits")
    assert second["population"] == first["population"] - 2
    assert from_blob(second["geom"]).intersection(checked).area() < 0.01
    press(*["Space"] * 10)
    assert sweep.audit.intervals(10)["car"].low == 10


def test_each_cell_is_checked_on_the_raster_that_it_lies_on(start, cars, tmp_path, monkeypatch):
    monkeypatch.setattr("aqe_plugin.review.session.CELL_PX", 400)
    elsewhere = Place(lon=4.41)
    merge(Review(cars), Review(elsewhere.write(tmp_path / "b.gpkg", [Thing(0, 0)], source="other.tif")))
    workbench = start(cars)
    press(*["Space"] * len(audit(workbench).cells))
    assert workbench.sweep_panel.margin.text() == "Exactly 11 car"
    areas = rows(cars, "checked_areas")
    is_elsewhere = [from_blob(area["geom"]).intersects(elsewhere.square(0, 0, 300)) for area in areas]
    assert [area["run"] == 2 for area in areas] == is_elsewhere
    assert any(is_elsewhere)


def test_a_class_that_was_not_searched_for_cannot_be_audited(start, place, tmp_path):
    workbench = start(place.write(tmp_path / "a.gpkg", classes=["ship"]))
    assert audit(workbench).audit is None
    assert workbench.sweep_panel.start.isEnabled()
    assert "No model has searched" in messages()
