import os
import signal

import pytest
from desktop import SAMPLE, add_raster, click, screenshot, settle, toolbar_button, wait_until
from panel import child_engines, finish, mosaic, rows, run
from qgis.core import QgsApplication
from qgis.PyQt.QtCore import QObject
from qgis.PyQt.QtWidgets import QAction

from aqe_plugin import classFactory


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    return mosaic(tmp_path_factory.mktemp("large"), 8)


@pytest.fixture
def halfway(dock, iface, large_file):
    add_raster(iface, large_file)
    click(dock.detect.run_button)
    bar = dock.detect.panel.bar
    wait_until(lambda: bar.maximum() and bar.value() > 200)
    return dock.detect.panel.task.process.processId()


def test_a_cancelled_run_continues_after_a_restart(plugin, dock, iface, home, halfway):
    screenshot("running", settle_ms=50)
    click(dock.detect.panel.cancel_button)
    assert halfway not in child_engines()
    assert dock.detect.panel.status.text() == "Cancelled."
    assert not list(home.glob("*.gpkg"))
    screenshot("cancelled")

    plugin.unload()
    settle()
    plugin.initGui()
    click(toolbar_button(iface))
    dock = plugin.dock
    wait_until(dock.detect.pending.continue_button.isVisible)
    click(dock.detect.pending.continue_button)
    finish(dock.detect.panel)
    assert len(rows(dock.review.path)) > 64 * 40
    assert not dock.detect.pending.continue_button.isVisible()
    assert not list(home.glob("*.partial"))


def test_a_killed_engine_is_a_message(dock, iface, home, halfway):
    os.kill(halfway, signal.SIGKILL)
    wait_until(lambda: dock.detect.panel.task is None)
    assert "stopped unexpectedly" in dock.detect.panel.error.text()
    screenshot("failed")
    click(dock.detect.pending.discard_button)
    assert not list(home.iterdir())
    dock.detect.form.raster.setLayer(add_raster(iface, SAMPLE))
    assert rows(run(dock))


def test_a_spare_engine_waits_only_while_the_panel_is_open(dock, iface, sample):
    spare = wait_until(lambda: dock.engine.facts and dock.engine.spare).process.processId()
    os.kill(spare, signal.SIGKILL)
    wait_until(lambda: dock.engine.spare is None)
    assert rows(run(dock))

    spare = wait_until(lambda: dock.engine.spare).process.processId()
    wait_until(lambda: child_engines() == [spare], 10)
    click(toolbar_button(iface))
    assert not dock.isVisible()
    assert child_engines() == []


def test_the_engines_error_is_shown_as_plain_text(dock, iface, home):
    path = home / "<b>gone.tif"
    path.write_bytes(SAMPLE.read_bytes())
    add_raster(iface, path)
    settle(300)
    path.unlink()
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.task is None)
    assert "<b>gone.tif" in dock.detect.panel.error.text()
    assert dock.detect.run_button.isVisible()
    assert not dock.detect.pending.continue_button.isVisible()


def test_unloading_in_mid_run_leaves_nothing_behind(plugin, iface, halfway):
    plugin.unload()
    assert child_engines() == []
    settle(1000)
    assert child_engines() == []
    window = iface.mainWindow()
    assert [child for child in window.findChildren(QObject) if type(child).__module__.startswith("aqe_plugin")] == []
    assert [action for action in window.findChildren(QAction) if action.text() == "AQE Detector"] == []
    assert QgsApplication.processingRegistry().providerById("aqe") is None


def test_loading_starts_no_process(iface, home, monkeypatch):
    monkeypatch.setenv("AQE_PYTHON", str(home / "no-python"))
    plugin = classFactory(iface)
    plugin.initGui()
    settle(200)
    try:
        assert plugin.dock.engine.problem == ""
        click(toolbar_button(iface))
        wait_until(lambda: "no-python could not be started" in plugin.dock.setup.state.text())
        assert plugin.dock.setup.install_button.isVisible()
    finally:
        plugin.unload()


@pytest.fixture
def unmerged(dock, sample):
    """A review, and a second run whose merge was refused because of an edit that has since been discarded."""
    review = run(dock)
    boxes = dock.review.workbench.session.layers.detections
    boxes.startEditing()
    boxes.deleteFeature(1)
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.task is None)
    boxes.rollBack()
    assert "unsaved edits" in dock.detect.panel.error.text()
    assert "not merged" in dock.detect.pending.text.text()
    screenshot("unmerged")
    return review


def test_a_refused_merge_is_made_later_even_after_a_restart(plugin, iface, home, unmerged):
    plugin.unload()
    settle()
    plugin.initGui()
    click(toolbar_button(iface))
    stopped = plugin.dock.detect.pending
    wait_until(stopped.isVisible)
    click(stopped.continue_button)
    assert {box["run"] for box in rows(unmerged)} == {2}
    assert list(home.glob("*.gpkg")) == [unmerged]
    assert not stopped.isVisible()


def test_an_unmerged_run_can_be_discarded(dock, home, unmerged):
    click(dock.detect.pending.discard_button)
    assert list(home.glob("*.gpkg")) == [unmerged]
    assert {box["run"] for box in rows(unmerged)} == {1}


def test_an_unmerged_run_that_was_opened_is_no_longer_offered_for_discarding(dock, home, unmerged):
    click(dock.detect.pending.open_button)
    assert dock.review.path == home / "rotterdam-boxes-run.gpkg"
    dock.review.go_to(unmerged)
    assert not dock.detect.pending.isVisible()
