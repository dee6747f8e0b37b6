"""Two dates in the panel and in Processing: dating, comparing, deciding changes and reporting."""

import re
import shutil
from pathlib import Path

import processing
import pytest
from desktop import ENGINE_PYTHON, SAMPLE, click, screenshot, settle, wait_until
from osgeo import gdal
from panel import finish, rows
from qgis.core import QgsVectorLayer
from qgis.PyQt.QtCore import QDate, Qt
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QDockWidget, QVBoxLayout, QWidget

from aqe_plugin.algorithms.change import Compare
from aqe_plugin.algorithms.report import Report
from aqe_plugin.dock.change_section import ChangeSection
from aqe_plugin.dock.map_section import MapSection
from aqe_plugin.dock.report_section import ReportSection
from aqe_plugin.engine_client.client import EngineClient

PAINTED = 6


@pytest.fixture(scope="module")
def _dates(aqe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dates")
    shutil.copy(SAMPLE, folder / "may.tif")
    aqe("detect", folder / "may.tif", "-o", folder / "may.gpkg", "--date", "2026-05-02")
    raster = gdal.Translate(str(folder / "june.tif"), str(SAMPLE))
    left, step, _, top, _, _ = place = raster.GetGeoTransform()
    pixels = raster.ReadAsArray()
    for box in sorted(rows(folder / "may.gpkg"), key=lambda box: -box["score"])[:PAINTED]:
        bounds = box.geometry().boundingBox()
        spot = pixels[
            max(0, round((top - bounds.yMaximum()) / step)) : round((top - bounds.yMinimum()) / step),
            max(0, round((bounds.xMinimum() - left) / step)) : round((bounds.xMaximum() - left) / step),
        ]
        spot[:] = spot.mean()
    raster.GetRasterBand(1).WriteArray(pixels)
    raster.SetGeoTransform([left + 3, *place[1:]])
    del raster
    aqe("detect", folder / "june.tif", "-o", folder / "june.gpkg", "--date", "2026-06-14")
    return folder


@pytest.fixture
def dates(_dates, tmp_path, monkeypatch):
    """The sample in May, and in June 3 m further east with its surest objects painted out."""
    monkeypatch.setenv("AQE_PYTHON", str(ENGINE_PYTHON))
    return shutil.copytree(_dates, tmp_path / "two dates").resolve()


@pytest.fixture
def sections(iface, page):
    holder = QWidget()
    engine = EngineClient(holder)
    made = [section(iface, engine, page) for section in (ChangeSection, MapSection, ReportSection)]
    layout = QVBoxLayout(holder)
    for section in made:
        layout.addWidget(section)
    layout.addStretch()
    dock = QDockWidget("Results")
    dock.setWidget(holder)
    iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, dock)
    iface.mainWindow().tabifyDockWidget(page.parent(), dock)
    settle()
    dock.raise_()
    yield made
    if made[0].dialog:
        made[0].dialog.close()
    iface.removeDockWidget(dock)
    dock.deleteLater()


def layer_names(project):
    return {layer.name() for layer in project.mapLayers().values()}


def test_changes_are_decided_by_key_and_the_report_follows(sections, start, page, dates, project, monkeypatch):
    change, _, report = sections
    start(dates / "june.gpkg")
    start(dates / "may.gpkg")
    page.bring_into_view()
    assert not change.compare_button.isEnabled()
    change.other.setCurrentText("june 2026-06-14")
    click(change.compare_button)
    finish(change.panel)
    assert "Changes, 2026-05-02 to 2026-06-14" in layer_names(project)
    assert "m east" in change.panel.notes.text()
    assert not any(layer.name().startswith("Detections") for layer in project.layerTreeRoot().checkedLayers())
    screenshot("change-compared")

    click(change.review_button)
    dialog = wait_until(lambda: change.dialog)
    screenshot("change-dialog")
    first, second, third = dialog.comparison.fids[:3]
    assert [chip.layers()[0].name() for chip in (dialog.before, dialog.after)] == ["may", "june"]
    assert dialog.after.center().x() - dialog.before.center().x() == pytest.approx(3, abs=0.2)
    for key in (Qt.Key.Key_A, Qt.Key.Key_N, Qt.Key.Key_A):
        QTest.keyClick(dialog, key)
    QTest.keyClick(dialog, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    QTest.keyClick(dialog, Qt.Key.Key_X)
    changes = {row.id(): row for row in rows(dialog.comparison.path, "changes")}
    assert [changes[fid]["status"] for fid in (first, second, third)] == ["accepted", "corrected", "rejected"]
    assert sorted(row["change"] for row in rows(dates / "june.gpkg", "change_decisions")) == sorted(
        [changes[first]["change"], "stayed", "rejected"]
    )
    screenshot("change-dialog-later")
    dialog.close()

    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: opened.append(Path(url.toLocalFile())))
    start(dates / "june.gpkg")
    assert "Detections 2026-06-14" in {layer.name() for layer in project.layerTreeRoot().checkedLayers()}
    report.title.setText("--Tanks & <lorries>")
    report.before.setCurrentText("may 2026-05-02")
    click(report.write_button)
    finish(report.panel)
    text = opened[0].read_text()
    assert "<h1>--Tanks &amp; &lt;lorries&gt;</h1>" in text
    assert "Decided by eye: 2." in text
    stayed = sum(row["change"] == "stayed" for row in changes.values())
    assert sum(map(int, re.findall(r">(\d+)</td></tr>", text.split('id="changes"')[1].split("</table>")[0]))) == stayed
    screenshot("change-reported")


def test_a_date_that_is_set_names_the_layers_and_can_be_undone(sections, start, cars, project):
    review = start(cars).session.review
    assert sections[0].date.isNull()
    sections[0].date.setDate(QDate(2025, 3, 9))
    assert str(rows(cars, "runs")[0]["date"]) == "2025-03-09"
    assert "Detections 2025-03-09" in layer_names(project)
    assert project.layerTreeRoot().findGroup("cars 2025-03-09")
    review.undo()
    assert "Detections" in layer_names(project)
    assert sections[0].date.isNull()
    assert len(review.done) == 0


def test_processing_compares_and_reports(dates, project):
    reviews = {"BEFORE": str(dates / "may.gpkg"), "AFTER": str(dates / "june.gpkg")}
    result = processing.runAndLoadResults(Compare().create(), {**reviews, "OUTPUT": str(dates / "changes.gpkg")})
    assert result["GONE"] >= PAINTED / 2
    assert layer_names(project) == {"Changes, 2026-05-02 to 2026-06-14"}

    zones = QgsVectorLayer("Polygon?crs=EPSG:32631&field=site:string", "zones", "memory")
    zone = rows(dates / "june.gpkg")[0]
    zone.setFields(zones.fields())
    zone["site"] = "Quay 7"
    zones.dataProvider().addFeature(zone)
    values = {"INPUT": reviews["AFTER"], "ZONES": zones, "ZONE_FIELD": "site", "OUTPUT": str(dates / "report.html")}
    assert "<td>Quay 7</td>" in Path(processing.run(Report().create(), values)["OUTPUT"]).read_text()
