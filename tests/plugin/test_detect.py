import platform
import shutil
import subprocess

import pytest
from desktop import SAMPLE, add_raster, click, screenshot, settle, wait_until
from osgeo import gdal
from panel import choose_more, finish, last_settings, last_view, rows, run, shown_detections
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsFeature,
    QgsGeometry,
    QgsMultiBandColorRenderer,
    QgsProject,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication
from review.analyst import press

from aqe_plugin.dock.detect_form import MAP_VIEW, SELECTED_POLYGONS
from aqe_plugin.engine_client.process import shell_line


def halves(layer):
    whole = layer.extent()
    middle = whole.center().x()
    return (
        QgsRectangle(whole.xMinimum(), whole.yMinimum(), middle, whole.yMaximum()),
        QgsRectangle(middle, whole.yMinimum(), whole.xMaximum(), whole.yMaximum()),
    )


def centres(path):
    return [box.geometry().centroid().asPoint() for box in rows(path)]


def test_run_lays_a_saved_styled_layer_on_the_imagery(dock, sample, home, canvas):
    assert "non-commercial" in dock.detect.form.terms.text()
    assert dock.detect.form.terms.isVisible()
    screenshot("ready")
    path = run(dock)
    screenshot("detected")

    assert path == home / "rotterdam-boxes.gpkg"
    (layer,) = shown_detections()
    assert sum(box["class"] == "small-vehicle" for box in layer.getFeatures()) > 40
    assert all(sample.extent().contains(centre) for centre in centres(path))
    wait_until(lambda: layer in canvas.layers())
    assert canvas.layers().index(layer) < canvas.layers().index(sample)
    assert any("°" in item.label() for item in layer.renderer().legendSymbolItems())
    assert rows(path, "candidates")
    assert "small-vehicle" in dock.detect.panel.status.text()
    assert " m" in dock.detect.panel.notes.text()


def test_an_empty_project_offers_the_sample(dock):
    screenshot("empty")
    click(dock.detect.run_button)
    assert "Add a raster layer" in dock.detect.panel.error.text()
    click(dock.detect.sample_button)
    finish(dock.detect.panel)
    assert len(rows(dock.review.path)) > 50


def test_classes_and_minimum_score_reach_the_engine(dock, sample):
    dock.detect.form.classes.setCheckedItems(["small-vehicle"])
    dock.detect.form.min_score.setValue(0.4)
    boxes = rows(run(dock))
    assert {box["class"] for box in boxes} == {"small-vehicle"}
    assert min(box["score"] for box in boxes) >= 0.4


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a computer without a GPU")
def test_a_gpu_that_fails_points_to_the_choice_of_device(dock, sample):
    choice = dock.detect.form.device
    choice.device.setCurrentText("GPU")
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.task is None)
    assert "set Device to CPU" in dock.detect.panel.error.text()
    screenshot("device-failed")

    choice.device.setCurrentText("CPU")
    choice.float32.setChecked(True)
    settings = last_settings(run(dock))
    assert settings["device"] == "cpu"
    assert settings["precision"] == "float32"


def test_map_view_in_another_crs(dock, sample, canvas, project, home):
    degrees = QgsCoordinateReferenceSystem("EPSG:4326")
    to_degrees = QgsCoordinateTransform(sample.crs(), degrees, project)
    canvas.setDestinationCrs(degrees)
    canvas.setExtent(to_degrees.transformBoundingBox(sample.extent()))
    canvas.zoomByFactor(0.5)
    view = canvas.extent()
    dock.detect.form.area.setCurrentIndex(MAP_VIEW)
    path = run(dock)
    assert centres(path)
    assert all(view.contains(to_degrees.transform(centre)) for centre in centres(path))
    assert rows(path, "unsearched")
    assert not list(home.glob("*-area*"))


def test_a_view_off_the_imagery_is_refused(dock, sample, canvas):
    canvas.setExtent(QgsRectangle(0, 0, 100, 100))
    dock.detect.form.area.setCurrentIndex(MAP_VIEW)
    click(dock.detect.run_button)
    assert "outside “rotterdam”" in dock.detect.panel.error.text()


def test_a_second_polygon_is_added_to_the_same_review(dock, sample, project, home):
    areas = QgsVectorLayer(f"Polygon?crs={sample.crs().authid()}", "areas", "memory")
    for half in halves(sample):
        feature = QgsFeature()
        feature.setGeometry(QgsGeometry.fromRect(half))
        areas.dataProvider().addFeature(feature)
    project.addMapLayer(areas)
    dock.detect.form.area.setCurrentIndex(SELECTED_POLYGONS)
    click(dock.detect.run_button)
    assert "no polygons" in dock.detect.panel.error.text()

    areas.selectByIds([1])
    path = run(dock)
    west, east = halves(sample)
    in_west = len(centres(path))
    assert in_west == sum(west.contains(centre) for centre in centres(path)) > 0

    areas.selectByIds([2])
    assert run(dock) == path
    assert sum(west.contains(centre) for centre in centres(path)) == in_west
    assert any(east.contains(centre) for centre in centres(path))
    assert list(home.glob("*.gpkg")) == [path]


def test_a_file_that_is_not_a_review_is_never_overwritten(dock, sample, home):
    (home / "mine.gpkg").write_text("precious")
    QTest.keyClicks(dock.detect.form.output.lineEdit(), "mine")
    click(dock.detect.run_button)
    assert "not a review" in dock.detect.panel.error.text()
    assert {path.name: path.read_text() for path in home.iterdir()} == {"mine.gpkg": "precious"}


def test_the_layers_crs_and_bands_are_honoured(dock, iface, home):
    gdal.Translate(str(home / "four <b>.tif"), str(SAMPLE), bandList=[1, 1, 1, 1], outputSRS="EPSG:32601")
    layer = add_raster(iface, home / "four <b>.tif")
    layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32631"))
    layer.setRenderer(QgsMultiBandColorRenderer(layer.dataProvider(), 4, 3, 2))
    path = run(dock)
    assert last_view(path)["bands"] == [4, 3, 2]
    assert shown_detections()[0].crs().authid() == "EPSG:32631"


def test_preview_lies_on_the_imagery(dock, sample, project):
    choose_more(dock, "Preview what the model sees")
    finish(dock.detect.panel)
    (preview,) = project.mapLayersByName("rotterdam as the model sees it")
    assert project.layerTreeRoot().layerOrder() == [preview, sample]
    assert preview.extent().center().distance(sample.extent().center()) == pytest.approx(0, abs=1)
    assert dock.detect.form.raster.currentLayer() is sample


def test_labelling_without_detecting_opens_an_empty_review(dock, sample):
    choose_more(dock, "Label without detecting")
    finish(dock.detect.panel)
    assert rows(dock.review.path) == []
    assert dock.review.isVisible()


def test_labelling_after_detecting_keeps_the_boxes(dock, sample):
    found = len(rows(run(dock)))
    choose_more(dock, "Label without detecting")
    finish(dock.detect.panel)
    assert len(rows(dock.review.path)) == found


def test_the_copied_command_gives_the_panels_result(dock, sample, canvas, home):
    canvas.zoomByFactor(0.6)
    dock.detect.form.area.setCurrentIndex(MAP_VIEW)
    choose_more(dock, "Copy as a shell command")
    settle()
    subprocess.run(["env", "-i", "sh", "-c", QApplication.clipboard().text()], check=True)
    in_panel = run(dock)
    assert in_panel.name == "rotterdam-boxes-2.gpkg"
    assert centres(home / "rotterdam-boxes.gpkg") == centres(in_panel) != []


def test_a_command_for_powershell_keeps_every_apostrophe(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert shell_line(["aqe", "it's", "Zoë\u2019s $x"]) == "& 'aqe' 'it''s' 'Zoë\u2019\u2019s $x'"


def test_a_second_scene_is_searched_and_shown_without_more_clicks(dock, sample, iface, canvas, home):
    run(dock)
    far = sample.extent()
    bounds = [far.xMinimum() + 5000, far.yMaximum(), far.xMaximum() + 5000, far.yMinimum()]
    gdal.Translate(str(home / "far.tif"), str(SAMPLE), outputBounds=bounds)
    second = iface.addRasterLayer(str(home / "far.tif"), "far")
    settle()
    assert run(dock).name == "far-boxes.gpkg"
    assert canvas.extent().contains(second.extent())
    wait_until(lambda: not dock.review.workbench.queue.loading)
    click(dock.detect.review_button)
    assert dock.review.workbench.queue.position == 0
    assert not QgsProject.instance().layerTreeRoot().findGroup("rotterdam-boxes").isExpanded()


def test_one_key_shows_what_the_model_saw_and_gives_the_style_back(dock, iface):
    layer = add_raster(iface, SAMPLE)
    own = layer.renderer().contrastEnhancement().maximumValue()
    seen = last_view(run(dock))["stretch"][0][1]
    assert seen != pytest.approx(own)
    click(dock.detect.review_button)
    for brightest in (seen, own, seen):
        press("B")
        assert layer.renderer().contrastEnhancement().maximumValue() == pytest.approx(brightest, rel=1e-4)


def test_a_view_of_a_picture_without_georeferencing(dock, iface, canvas, home):
    gdal.Translate(str(home / "photo.tif"), str(SAMPLE), options="-co PROFILE=BASELINE -outsize 150% 150%")
    (home / "photo.tif.aux.xml").unlink()
    add_raster(iface, home / "photo.tif")
    canvas.zoomByFactor(0.7)
    dock.detect.form.area.setCurrentIndex(MAP_VIEW)
    view = canvas.extent()
    found = centres(run(dock))
    assert len(found) > 10
    assert all(view.contains(centre) for centre in found)


def test_a_review_opened_from_disk_is_added_to(dock, sample, iface):
    review = run(dock)
    iface.newProject(False)
    dock.review.open(review)
    assert run(dock) == review
    assert len(rows(review, "runs")) == 2
