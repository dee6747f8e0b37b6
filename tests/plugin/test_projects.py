"""One project is one client's: nothing of it is carried into the next."""

from desktop import add_raster, click, settle, wait_until
from panel import child_engines, mosaic, open_tab, run
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QFileDialog


def test_a_new_project_starts_with_empty_pages(dock, sample, iface, tmp_path, monkeypatch):
    form = dock.detect.form
    form.classes.setCheckedItems(["small-vehicle"])
    form.min_score.setValue(0.5)
    review = run(dock)
    form.output.setFilePath("first-client")
    open_tab(dock, "Retrain")
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    click(dock.retrain.add_folder_button)
    QTest.keyClicks(dock.retrain.name, "first client")
    assert dock.retrain.data.ticked() == [review, tmp_path]

    iface.newProject(False)
    settle()
    assert dock.retrain.data.count() == 0
    assert dock.retrain.name.text() == ""
    assert form.classes.checkedItems() == []
    assert form.min_score.value() == 0.3
    assert form.output.filePath() == ""
    assert dock.detect.panel.status.text() == ""
    assert dock.detect.panel.notes.text() == ""


def test_the_retrain_page_lists_the_reviews_that_are_in_the_project(dock, sample, iface, project, home):
    review = run(dock)
    assert project.write(str(home / "first.qgz"))
    iface.newProject(False)
    assert iface.addProject(str(home / "first.qgz"))
    open_tab(dock, "Retrain")
    assert dock.retrain.data.ticked() == [review]

    project.removeAllMapLayers()
    assert dock.retrain.data.ticked() == []


def test_a_detection_under_way_stays_with_its_project(dock, iface, project, home, tmp_path):
    add_raster(iface, mosaic(tmp_path, 8))
    assert project.write(str(home / "first.qgz"))
    click(dock.detect.run_button)
    wait_until(lambda: dock.detect.panel.bar.maximum() and dock.detect.panel.bar.value() > 200)
    engine = dock.detect.panel.task.process.processId()

    iface.newProject(False)
    settle()
    assert engine not in child_engines()
    assert not dock.detect.pending.isVisible()

    assert iface.addProject(str(home / "first.qgz"))
    assert dock.detect.pending.continue_button.isVisible()
