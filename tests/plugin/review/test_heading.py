"""A box's front: giving and turning it, its following edits, and its arrow."""

import pytest
from desktop import screenshot, settle, wait_until
from qgis.core import QgsGeometry, QgsMapRendererSequentialJob, QgsMapSettings
from qgis.PyQt.QtCore import QSize
from qgis.PyQt.QtGui import QColor
from review.analyst import contents, execute, messages, press, rows, type_class
from review.made_up import Place, Thing

from aqe_plugin.review.store.geopackage import from_blob


def measures(path, fid=10):
    (row,) = rows(path, where=f"fid = {fid}")
    return pytest.approx(tuple(row[field] for field in ("heading_deg", "azimuth_deg", "length_m", "width_m")), abs=0.03)


def test_a_key_gives_a_front_and_turns_it_and_it_follows_the_box(start, cars):
    before = contents(cars)
    workbench = start(cars)
    press("Right", "H")
    assert (measures(cars), rows(cars)[9]["status"]) == ((30, 30, 10, 4), "corrected")
    press("H")
    assert measures(cars) == (210, 30, 10, 4)
    press("Shift+H")
    assert measures(cars) == (300, 120, 4, 10), "the length follows the body, though the wings are wider"
    assert rows(cars)[9]["geom"] == before["detections"][9]["geom"]
    press("R", "Shift+E")
    assert measures(cars) == (35, 35, 4, 10)
    screenshot("heading-queue")
    press("C")
    type_class(workbench, "tank")
    assert measures(cars) == (None, None, 10, 4)
    press("H")
    assert "no front" in messages()
    press(*["Ctrl+Z"] * 6)
    assert contents(cars) == before


def test_a_body_whose_front_is_unsure_keeps_its_axis(start, cars):
    execute(cars, "UPDATE detections SET azimuth_deg = 120, length_m = 4, width_m = 10 WHERE fid = 10")
    start(cars)
    press("Right", "E")
    assert measures(cars) == (None, 121, 4, 10)


def test_the_front_follows_qgiss_own_edits(start, cars):
    execute(cars, "UPDATE detections SET heading_deg = 210")
    layer = start(cars).session.layers.detections
    shape = layer.getFeature(1).geometry()
    shape.rotate(100, shape.centroid().asPoint())
    layer.startEditing()
    layer.changeGeometry(1, shape)
    layer.changeAttributeValue(2, layer.fields().indexOf("heading_deg"), 40.0)
    assert layer.commitChanges()
    assert (measures(cars, 1), measures(cars, 2)) == ((310, 130, 10, 4), (30, 30, 10, 4))


@pytest.mark.parametrize("place", [Place("EPSG:4326"), Place("EPSG:3413", lon=40, lat=75)], ids=["degrees", "polar"])
def test_the_arrow_is_at_the_front_whichever_way_north_is(start, tmp_path, place):
    path = place.write(tmp_path / "a.gpkg", [Thing(0, 0, azimuth=40, length=30, width=12)])
    execute(path, "UPDATE detections SET heading_deg = 220, length_m = 30, width_m = 12")
    workbench = start(path)
    settings = QgsMapSettings()
    settings.setLayers([workbench.session.layers.detections])
    settings.setDestinationCrs(place.crs)
    settings.setBackgroundColor(QColor("black"))
    settings.setOutputSize(QSize(300, 300))
    settings.setExtent(place.square(0, 0, 60).boundingBox())
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    image = job.renderedImage()
    white = [(x, y) for x in range(300) for y in range(300) if image.pixelColor(x, y) == QColor("white")]
    assert white
    spot = settings.mapToPixel().toMapCoordinates(*(round(sum(axis) / len(white)) for axis in zip(*white)))
    review = workbench.session.review
    right, ahead = review.ground.frame(review.box(*review.detections([1]))).offset(spot)
    assert abs(right) < 1.5
    assert 15 < ahead < 18
    assert not from_blob(rows(path)[0]["geom"]).contains(QgsGeometry.fromPointXY(spot))


def test_a_chip_is_drawn_again_with_its_new_front_on_top(start, cars):
    panel = start(cars).gallery_panel
    press("2")
    wait_until(panel.accept_page.isEnabled)
    press("A", "Shift+H")
    settle()
    chip = wait_until(lambda: panel.chips.image(panel.gallery.page[0]))
    screenshot("heading-gallery")
    assert [chip.pixelColor(*spot).lightness() > 128 for spot in ((115, 80), (80, 115))] == [True, False]
