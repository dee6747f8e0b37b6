import pytest
from desktop import settle
from qgis.core import QgsCoordinateReferenceSystem
from qgis.PyQt.QtCore import QPoint
from qgis.PyQt.QtTest import QTest
from review.analyst import LEFT, MODIFIERS, click_map, drag, messages, pixel, press, rows, statuses, type_class
from review.made_up import Place, Thing

from aqe_plugin.review.store.geopackage import from_blob


@pytest.mark.parametrize(("crs", "project_crs"), [("EPSG:32631", "EPSG:4326"), ("EPSG:4326", "EPSG:3857")])
def test_dragging_keeps_the_box_rectangular_on_the_ground(start, tmp_path, project, canvas, crs, project_crs):
    place = Place(crs)
    path = place.write(tmp_path / "a.gpkg", [Thing(0, 0, azimuth=90)])
    workbench = start(path)
    project.setCrs(QgsCoordinateReferenceSystem(project_crs))
    press("Right")

    def pull(start, end):
        drag(canvas.viewport(), pixel(workbench, place.point(*start)), pixel(workbench, place.point(*end)))
        return place.measure(rows(path)[0])

    assert pull((5, 0), (7, 1)) == pytest.approx((12, 4, 90), abs=0.2)
    assert pull((1, 2), (1, 3)) == pytest.approx((12, 5, 90), abs=0.2)
    assert pull((1, 0.5), (0, 0)) == pytest.approx((12, 5, 90), abs=0.2)
    assert from_blob(rows(path)[0]["geom"]).contains(place.point(-5.7, -2.2))
    assert pull((10.2, 0), (7, 7))[2] == pytest.approx(45, abs=1.5)
    assert statuses(path) == ["corrected"]


def test_a_click_selects_without_correcting_and_a_drag_on_bare_ground_pans(start, cars, place, canvas):
    workbench = start(cars)
    press("V")
    canvas.setExtent(place.square(0, 0, 200).boundingBox())
    spot = pixel(workbench, place.point(0, -50))
    click_map(spot)
    drag(canvas.viewport(), spot, spot + QPoint(1, 0))
    assert workbench.session.selection.single.class_name == "tank"
    drag(canvas.viewport(), pixel(workbench, place.point(0, 0)), pixel(workbench, place.point(20, 0)))
    assert canvas.center().distance(place.point(-20, 0)) < 1
    assert set(statuses(cars)) == {"unreviewed"}


@pytest.mark.parametrize("crs", ["EPSG:32631", ""])
def test_labelling_an_empty_review(start, tmp_path, canvas, crs):
    place = Place(crs)
    path = place.write(tmp_path / "empty.gpkg")
    workbench = start(path)
    assert "No boxes" in workbench.progress.count.text()
    canvas.setExtent(place.square(0, 0, 60).boundingBox())
    press("N")
    click_map(*(pixel(workbench, place.point(*spot)) for spot in [(0, 0), (0, 0), (10, 10), (2, -2)]))
    type_class(workbench, " tower  crane ")
    click_map(*(pixel(workbench, place.point(*spot)) for spot in [(-20, 0), (-10, 0), (-15, 4)]))
    first, second = rows(path)
    assert [(row["class"], row["status"]) for row in (first, second)] == [("tower crane", "added")] * 2
    assert from_blob(second["geom"]).area() == pytest.approx(40, rel=0.08)
    expected = pytest.approx((14.14, 2.83, 45), abs=0.7) if crs else (None, None, None)
    assert (first["length_m"], first["width_m"], first["azimuth_deg"]) == expected
    layer = workbench.session.layers.detections
    assert (layer.featureCount(), layer.crs().isValid()) == (2, bool(crs))
    assert len(list(layer.getFeatures(place.square(-15, 2, 2).boundingBox()))) == 1


def test_a_drag_or_a_shift_click_draws_a_box_after_a_like_one(start, cars, place, canvas):
    workbench = start(cars)
    canvas.setExtent(place.square(0, 0, 60).boundingBox())

    def shift_click(east, north):
        QTest.mouseClick(canvas.viewport(), LEFT, MODIFIERS["Shift"], pixel(workbench, place.point(east, north)))

    press("N")
    shift_click(0, -20)
    type_class(workbench, "shed")
    assert "no box of “shed” to copy" in messages()
    canvas.setFocus()
    press("C")
    type_class(workbench, "car")
    drag(canvas.viewport(), pixel(workbench, place.point(-20, 0)), pixel(workbench, place.point(0, 0)))
    shift_click(10, 20)
    dragged, copied = rows(cars, where="status = 'added'")
    assert place.measure(dragged) == pytest.approx((20, 8, 90), abs=0.5), "as slim as the model's cars"
    assert place.measure(copied) == pytest.approx(place.measure(dragged), abs=0.02)
    assert from_blob(dragged["geom"]).centroid().asPoint().distance(place.point(-10, 0)) < 0.3
    assert from_blob(copied["geom"]).centroid().asPoint().distance(place.point(10, 20)) < 0.3


def test_escape_drops_a_half_drawn_box(start, cars):
    workbench = start(cars)
    press("N")
    click_map(QPoint(50, 50), QPoint(90, 50))
    press("Escape")
    click_map(QPoint(70, 80))
    settle()
    assert not workbench.commands.picker.isVisible()
    press("Escape", "Escape")
    assert not workbench.commands.tool.drawing
