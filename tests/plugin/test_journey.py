"""An analyst's first hour, from the zip to exported files, by mouse and keyboard."""

import json
import math
import sys
from collections import Counter
from pathlib import Path

import pyplugin_installer
import pytest
import qgis.utils
from desktop import ROOT, click, screenshot, settle, toolbar_button, wait_until
from panel import child_engines, finish, last_view, open_tab, rows
from qgis.core import QgsApplication
from qgis.PyQt.QtCore import QPoint, Qt
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication, QFileDialog, QToolButton
from review.analyst import click_map, press, type_class


@pytest.fixture
def installed(plugin_zip, home, monkeypatch):
    """The plugin as "Install from ZIP" leaves it, with the checkout out of sight."""
    checkout = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "aqe_plugin"}
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if Path(entry).resolve() != ROOT])
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    pyplugin_installer.instance().installFromZipFile(str(plugin_zip))
    assert Path(QgsApplication.qgisSettingsDirPath()) in Path(sys.modules["aqe_plugin"].__file__).parents
    yield qgis.utils.plugins["aqe_plugin"]
    assert qgis.utils.unloadPlugin("aqe_plugin")
    settle()
    sys.modules.update(checkout)
    assert child_engines() == []


def test_from_the_zip_to_exported_files(iface, canvas, installed, plugin_zip, home, monkeypatch):
    iface.messageBar().clearWidgets()
    click(toolbar_button(iface))
    dock = installed.dock
    settle()
    click(dock.setup.install_button)
    click(dock.setup.panel.cancel_button)
    assert dock.setup.panel.status.text() == "Cancelled."
    click(dock.setup.install_button)
    screenshot("setting-up", settle_ms=800)
    finish(dock.setup.panel, 240)
    assert wait_until(lambda: dock.engine.facts)["torch"] is None

    click(dock.detect.sample_button)
    finish(dock.detect.panel)
    review = dock.review.path
    found = len(rows(review))
    assert found > 50

    click(dock.detect.review_button)
    workbench = dock.review.workbench
    wait_until(lambda: not workbench.queue.loading)
    press("A", "X", "Shift+E", "A", "X", "Ctrl+Z")
    screenshot("reviewing")
    canvas.setCenter(dock.detect.form.raster.currentLayer().extent().center())
    press("N")
    centre = canvas.rect().center()
    click_map(centre + QPoint(60, 60), centre + QPoint(140, 80), centre + QPoint(130, 120))
    type_class(workbench, "trailer")
    decided = {"accepted": 1, "rejected": 1, "corrected": 1, "added": 1}
    assert Counter(box["status"] for box in rows(review)) == decided | {"unreviewed": found - 3}

    click(next(w for w in dock.findChildren(QToolButton) if w.defaultAction() is dock.review.export_action))
    dialog = wait_until(QApplication.activeModalWidget)
    click(dialog.export_button)
    finish(dialog.panel)
    screenshot("export")
    features = json.loads(review.with_suffix(".geojson").read_text())["features"]
    exported = Counter(feature["properties"]["status"] for feature in features)
    assert exported == {"accepted": 1, "corrected": 1, "added": 1, "unreviewed": found - 3}
    longitude, latitude = features[0]["geometry"]["coordinates"][0][0]
    assert (longitude, latitude) == pytest.approx((4.36, 51.87), abs=0.02)

    dialog.format.setCurrentText("Training chips, DOTA labels")
    click(dialog.export_button)
    finish(dialog.panel)
    assert "Left out" in dialog.panel.status.text()
    QTest.keyClick(dialog, Qt.Key.Key_Return)
    assert QApplication.activeModalWidget() is None
    chips = home / "rotterdam-boxes-dota"
    lines = [line.split() for path in chips.glob("labelTxt/*.txt") for line in path.read_text().splitlines()]
    labels = [line for line in lines if len(line) == 10 and line[9] == "0"]
    assert len(labels) == 3
    (trailer,) = (line for line in labels if line[8] == "trailer")
    corners = [(float(x), float(y)) for x, y in zip(trailer[0:8:2], trailer[1:8:2])]
    length_m = max(math.dist(*corners[:2]), math.dist(*corners[1:3])) * last_view(review)["gsd_m"]
    assert length_m == pytest.approx(next(box["length_m"] for box in rows(review) if box["status"] == "added"), 0.01)
    assert list(chips.glob("images/*"))

    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(plugin_zip.with_name("accurate.zip")), ""))
    open_tab(dock, "Models")
    click(dock.models.add_file_button)
    finish(dock.models.panel)
    wait_until(lambda: len(dock.engine.models) == 2)
    open_tab(dock, "Detect")
    QTest.keyClicks(dock.detect.form.model, "a")
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.task is None)
    assert "Add PyTorch" in dock.detect.panel.error.text()
