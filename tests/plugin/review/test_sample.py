"""The workbench on what the engine really writes."""

import shutil
from pathlib import Path

import pytest
from desktop import ROOT, SAMPLE, screenshot, wait_until
from osgeo import gdal
from qgis.core import QgsPointXY
from review.analyst import click_map, contents, messages, pixel, press, rows, type_class

from aqe_plugin.aqe_contract.schema import STATUSES
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.store.geopackage import envelope


def test_measures_equal_the_engines(detected):
    review = Review(detected)
    detections = review.detections(row["fid"] for row in rows(detected))
    assert len(detections) > 30
    for detection in detections:
        ours = review.measures(review.box(detection), detection.class_name, review.latest_run)
        assert ours["length_m"] == pytest.approx(detection.row["length_m"], abs=0.002)
        assert ours["width_m"] == pytest.approx(detection.row["width_m"], abs=0.002)
        assert ours["azimuth_deg"] == pytest.approx(detection.row["azimuth_deg"], abs=0.011)


def test_a_picture_without_a_crs_can_be_labelled_from_nothing(aqe, start, tmp_path, canvas):
    picture = tmp_path / "picture.png"
    path = tmp_path / "picture.gpkg"
    gdal.Translate(str(picture), str(SAMPLE), options="-ot Byte -scale -a_nodata none")
    picture.with_suffix(".png.aux.xml").unlink()
    aqe("new", picture, "-o", path)
    workbench = start(path)
    press("3", "Space")
    wait_until(lambda: workbench.session.sweep.cell)
    press("N")
    click_map(*(pixel(workbench, QgsPointXY(*spot)) for spot in [(50, -50), (90, -50), (70, -70)]))
    type_class(workbench, "shed")
    canvas.setFocus()
    press("Space")
    (row,) = rows(path)
    (area,) = rows(path, "checked_areas")
    assert envelope(row["geom"]) == pytest.approx((50, 90, -70, -50), abs=1)
    assert (row["length_m"], envelope(area["geom"])) == (None, (0, 300, -300, 0))


def test_a_review_of_format_version_1_opens_whole(start, tmp_path):
    path = Path(shutil.copy(ROOT / "tests/fixtures/review-v1.gpkg", tmp_path))
    shutil.copy(SAMPLE, tmp_path)
    workbench = start(path)
    before = contents(path)  # test_store.py holds the migration to keeping every value
    session = workbench.session
    tally = workbench.queue.tally
    counts = {status: tally.count(None, status, 0) for status in STATUSES}
    assert counts == {"accepted": 9, "added": 1, "corrected": 2, "rejected": 1, "unreviewed": 74}
    assert {"small-vehicle", "shed"} <= set(session.classes())
    assert session.rasters.raster(session.review.latest_run).isValid()
    press("3", "Space")
    wait_until(lambda: session.sweep.cell)
    assert session.sweep.checked == {0}
    assert (messages(), contents(path)) == ("", before)


def test_a_review_of_format_version_2_opens_whole(start, tmp_path):
    shutil.copy(SAMPLE, tmp_path)
    workbench = start(Path(shutil.copy(ROOT / "tests/fixtures/review-v2.gpkg", tmp_path)))
    session = workbench.session
    counts = {status: workbench.queue.tally.count(None, status, 0) for status in STATUSES}
    assert counts == {"accepted": 11, "added": 1, "corrected": 1, "rejected": 1, "unreviewed": 80}
    assert session.rasters.raster(session.review.latest_run).isValid()
    assert (session.review.latest_run.date, messages()) == ("2019-08-31", "")


def test_every_state_fits_a_laptops_dock(page, start, detected, canvas):
    def look(name):
        assert page.minimumSizeHint().width() <= 330
        assert page.minimumSizeHint().height() <= 480
        screenshot(f"review-{name}")

    look("empty")
    workbench = start(detected)
    canvas.zoomToFullExtent()
    look("opened")
    press("Right", "A", "X", "A")
    look("queue")
    press("C")
    look("class")
    workbench.commands.picker.hide()
    workbench.queue.refilter(cut_deg=0.0)
    wait_until(lambda: not workbench.queue.loading)
    press("2")
    wait_until(workbench.gallery_panel.accept_page.isEnabled)
    press("A", "A", "X")
    look("gallery")
    press("3")
    look("sweep-start")
    press("Space")
    wait_until(lambda: workbench.session.sweep.cell)
    press("Space")
    look("sweep")
