from pathlib import Path

import pytest
from desktop import click, screenshot, wait_until
from osgeo import gdal
from panel import finish, rows, run
from qgis.core import QgsCoordinateReferenceSystem, QgsVectorLayer, QgsWkbTypes
from qgis.PyQt.QtWidgets import QApplication, QMessageBox


@pytest.fixture
def dialog(dock, sample, monkeypatch):
    """The export dialog, for an analyst who agrees to replace any file."""
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.Yes)
    run(dock)
    dock.review.export_action.trigger()
    dialog = wait_until(QApplication.activeModalWidget)
    yield dialog
    dialog.reject()


def test_an_earlier_export_is_replaced_unless_it_is_in_the_project(dialog, project):
    for _ in range(2):
        click(dialog.export_button)
        finish(dialog.panel)
    project.addMapLayer(QgsVectorLayer(dialog.output.filePath(), "exported"))
    click(dialog.export_button)
    assert "in the project as “exported”" in dialog.panel.error.text()


def test_a_geopackage_of_other_layers_is_not_replaced(dialog, dock, home):
    city = str(home / "city.gpkg")
    gdal.VectorTranslate(city, str(dock.review.path), layers=["detections"], layerName="parcels")
    dialog.format.setCurrentText("GeoPackage")
    dialog.output.setFilePath(city)
    click(dialog.export_button)
    wait_until(lambda: dialog.panel.task is None)
    assert "city.gpkg" in dialog.panel.error.text()
    assert len(rows(city, "parcels")) > 50


def test_chosen_boxes_are_exported_as_points_and_added_to_the_map(dialog, dock, project):
    boxes = rows(dock.review.path)
    name = max(boxes, key=lambda box: box["confidence"])["class"]
    dialog.format.setCurrentText("GeoPackage")
    choices = dialog.choices
    choices.classes.setCheckedItems([name])
    choices.confidence.setValue(50)
    choices.crs.setCrs(QgsCoordinateReferenceSystem("EPSG:3857"))
    for box in (choices.centres, choices.add_to_map):
        box.click()
    click(dialog.export_button)
    finish(dialog.panel)
    screenshot("export-choices")
    (layer,) = project.mapLayersByName(Path(dialog.output.filePath()).stem)
    assert layer.featureCount() == sum(box["class"] == name and box["confidence"] >= 0.5 for box in boxes) > 0
    assert (layer.crs().authid(), layer.wkbType()) == ("EPSG:3857", QgsWkbTypes.Type.Point)
