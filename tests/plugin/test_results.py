"""Counts and their audit, from the Results page."""

import csv

import numpy as np
import processing
import pytest
from desktop import SAMPLE, click, screenshot, settle, wait_until
from panel import finish, open_tab, rows, run
from qgis.core import QgsCoordinateReferenceSystem, QgsFeature, QgsGeometry, QgsRectangle, QgsVectorLayer
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QFileDialog
from review.analyst import click_map, messages, pixel, press, type_class

from aqe_plugin.count_layer import find_count_layer
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.session import Session
from aqe_plugin.shapes import reprojected


@pytest.fixture
def zones(sample, project):
    """The sample's two halves, a corner of it, and ground beside it, in degrees and only in memory."""
    layer = QgsVectorLayer("Polygon?crs=EPSG:4326&field=Name:string", "Yards", "memory")
    west, south, side = sample.extent().xMinimum(), sample.extent().yMinimum(), sample.extent().width()
    places = {"North": (0, 0.5, 1, 1), "South": (0, 0, 1, 0.5), "Gate": (0, 0, 0.1, 0.1), "Beyond": (1.1, 0, 1.4, 0.5)}
    for name, shares in places.items():
        bounds = QgsRectangle(*(np.multiply(shares, side) + 2 * [west, south]))
        zone = QgsFeature(layer.fields())
        zone["Name"] = name
        zone.setGeometry(reprojected(QgsGeometry.fromRect(bounds), sample.crs(), layer.crs()))
        layer.dataProvider().addFeature(zone)
    project.addMapLayer(layer, False)
    return layer


@pytest.fixture
def counts(dock, sample, zones, monkeypatch):
    """The counts of the sample, which has about a hundred cells here."""
    monkeypatch.setattr("aqe_plugin.review.session.CELL_PX", 80)
    random = np.random.default_rng(0)
    monkeypatch.setattr(np.random, "default_rng", lambda: random)
    run(dock)
    open_tab(dock, "Results")
    return dock.results.counts


def counted(counts):
    """Wait for the count that holds all that the review learns, which follows any made before."""
    session = counts.window().findChild(Session)
    wait_until(lambda: not (session.describer.busy or session.saver.busy))
    wait_until(lambda: not counts.is_stale or counts.panel.error.text())
    finish(counts.panel)
    return {row["zone"]: row for row in counts.table.rows}


def shown(counts):
    model = counts.table.model()
    return [
        [model.index(row, column).data() for column in range(model.columnCount())] for row in range(model.rowCount())
    ]


def begin_audit(dock):
    click(dock.results.counts.audit_button)
    wait_until(lambda: dock.review.workbench.session.sweep.cell or messages())
    assert not messages()
    return dock.review.workbench


def test_the_table_and_its_layer_follow_the_review(dock, counts, zones, home, monkeypatch):
    counts.zones.layer.setLayer(zones)
    before = counted(counts)
    name = before["North"]["class"]
    boxes = [box for box in rows(dock.review.path) if box["class"] == name]
    assert before["North"]["boxes"] + before["South"]["boxes"] == len(boxes)
    assert shown(counts)[0] == ["North", str(before["North"]["boxes"]), "not audited"]
    assert shown(counts)[3] == ["Beyond", "0", "not searched"]
    click(counts.map_button)
    session = dock.review.workbench.session
    layer = find_count_layer(session.layers.detections)
    screenshot("results")

    open_tab(dock, "Review")
    session.selection.select(session.review.detections([boxes[0].id()]))
    press("X")
    counted(counts)
    assert sum(row["boxes"] for row in layer.getFeatures() if row["zone"] != "Gate") == len(boxes) - 1

    open_tab(dock, "Results")
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda _: True)
    for group in dock.results.groups.values():
        group.setCollapsed(False)
    settle(200)
    screenshot("results-open")
    click(dock.results.report.write_button)
    finish(dock.results.report.panel)
    assert "Beyond" in next(home.glob("*-report.html")).read_text(encoding="utf-8")

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(home / "yards"), "CSV (*.csv)"))
    click(counts.save_button)
    finish(counts.panel)
    with (home / "yards.csv").open(encoding="utf-8-sig") as file:
        assert [row["zone"] for row in csv.DictReader(file) if row["class"] == name] == list(before)


def test_an_audit_by_keyboard_gives_the_margin_that_the_count_reports(dock, counts, zones):
    name = counted(counts)["all"]["class"]
    workbench = begin_audit(dock)
    sweep = workbench.session.sweep
    margin = workbench.sweep_panel.margin
    assert "after cell 10" in margin.text()
    press("Right")
    assert sweep.position == 0, "a cell cannot be passed over"

    frame = sweep.review.ground.frame(Box.at(sweep.cell.pointOnSurface().asPoint()))
    press("N")
    click_map(*(pixel(workbench, frame.point(*corner)) for corner in ((-2, -1), (2, -1), (2, 1))))
    type_class(workbench, name)
    press("N", *["Space"] * 10)
    early = sweep.audit.intervals(10)[name]
    press(*["Space"] * 20)
    late = sweep.audit.intervals(30)[name]
    assert late.high - late.low < early.high - early.low
    assert margin.text() == f"About {late.estimate:.0f} {name}: {late.low} to {late.high}"
    screenshot("audit")
    press("Ctrl+Z")
    assert (sweep.position, sweep.checked_in_a_row) == (29, 29)
    press("Space")

    click(workbench.sweep_panel.start)
    assert counts.isVisible()
    row = counted(counts)["all"]
    assert (row["basis"], row["cells"], row["low"], row["high"]) == ("audit", 30, late.low, late.high)
    assert row["estimate"] == pytest.approx(late.estimate, abs=0.06)
    assert begin_audit(dock).session.sweep.position == 30, "it goes on where it stopped"
    assert len(rows(dock.review.path, "audits")) == 1

    open_tab(dock, "Results")
    counts.zones.layer.setLayer(zones)
    by_zone = counted(counts)
    assert "audit" in (by_zone["North"]["basis"], by_zone["South"]["basis"])
    assert by_zone["Gate"]["basis"] in ("too few cells", "checked")
    click(counts.map_button)
    dock.review.workbench.session.sweep.stop()
    counts.table.doubleClicked.emit(counts.table.model().index(0, 0))
    screenshot("results-audited")


def test_a_small_zone_that_is_audited_to_its_end_is_exact(dock, counts, zones):
    counts.zones.layer.setLayer(zones)
    counted(counts)
    counts.table.selectRow(2)
    workbench = begin_audit(dock)
    press(*["Space"] * len(workbench.session.sweep.cells))
    assert workbench.sweep_panel.margin.text().startswith("Exactly")
    press("Space")
    gate = counted(counts)["Gate"]
    assert (gate["basis"], gate["low"], gate["high"]) == ("checked", gate["boxes"], gate["boxes"])

    for row, refusal in ((2, "its count is exact"), (3, "outside the imagery")):
        open_tab(dock, "Results")
        counts.table.selectRow(row)
        click(counts.audit_button)
        wait_until(lambda refusal=refusal: refusal in messages())


def test_a_reopened_project_keeps_its_counts_layer_and_choices(iface, dock, counts, zones, project, home):
    saved = processing.run("native:savefeatures", {"INPUT": zones, "OUTPUT": str(home / "yards.gpkg")})["OUTPUT"]
    counts.zones.layer.setLayer(project.addMapLayer(QgsVectorLayer(saved, "Saved yards")))
    before = list(counted(counts))
    click(counts.map_button)
    assert project.write(str(home / "work.qgz"))
    iface.newProject(False)
    settle()
    iface.addProject(str(home / "work.qgz"))
    assert list(counted(counts)) == before
    assert find_count_layer(dock.review.workbench.session.layers.detections).featureCount() == len(before)


def test_counting_and_export_choices_in_processing(plugin, zones, home, project):
    review = processing.run("aqe:detect", {"INPUT": str(SAMPLE), "OUTPUT": str(home / "review.gpkg")})["OUTPUT"]
    processing.runAndLoadResults("aqe:count", {"INPUT": [review], "ZONES": zones, "OUTPUT": "TEMPORARY_OUTPUT"})
    (layer,) = project.mapLayersByName("Counts")
    north = sum(row["boxes"] for row in layer.getFeatures() if row["zone"] == "North")
    assert layer.labelsEnabled()

    choices = {"CENTRES": True, "CRS": QgsCoordinateReferenceSystem("EPSG:28992"), "ZONES": zones, "ZONE_FIELD": "Name"}
    processing.run("aqe:exportresults", {"INPUT": review, "OUTPUT": str(home / "points.gpkg"), **choices})
    points = rows(home / "points.gpkg")
    assert sum(point["zone"] == "North" for point in points) == north > 0
    assert 80_000 < points[0].geometry().asPoint().x() < 100_000
