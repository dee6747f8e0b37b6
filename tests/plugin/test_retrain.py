import json
import shutil
from pathlib import Path

from desktop import ROOT, click, screenshot, wait_until
from panel import check_everything, child_engines, finish, open_tab, rows, run
from qgis.core import QgsProject
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication, QFileDialog, QMessageBox
from review.analyst import press, type_class

from aqe_plugin.wording import describe_model


def start_retraining(dock, minutes):
    open_tab(dock, "Retrain")
    wait_until(dock.retrain.start_button.isEnabled)
    dock.retrain.minutes.setValue(minutes)
    click(dock.retrain.start_button)


def test_review_retrain_switch_detect(dock, sample):
    first = run(dock)
    workbench = dock.review.workbench
    wait_until(lambda: not workbench.queue.loading)
    click(dock.detect.review_button)
    press(*"XXXXXXXXAA")
    rejected = [row for row in rows(first) if row["status"] == "rejected"]
    page = dock.retrain
    QTest.keyClicks(page.name, "harbour cars")
    start_retraining(dock, 1)
    finish(page.panel, 400)
    assert page.verdict.isVisible(), page.panel.error.text()
    click(page.differences_button)
    (layer,) = QgsProject.instance().mapLayersByName("What harbour-cars changed")
    dropped = [box for box in layer.getFeatures() if box["difference"] == "dropped"]
    assert len(dropped) >= sum(row["score"] >= 0.3 for row in rejected) > 0
    assert f"drops {len(dropped)} boxes" in page.summary.text()
    screenshot("retrained")
    assert dock.engine.model["name"] == "fast"

    click(page.switch_button)
    wait_until(lambda: dock.engine.model["name"] == "harbour-cars")
    open_tab(dock, "Models")
    screenshot("models")
    assert dock.models.tree.currentItem().text(0) == "harbour-cars (in use)"
    assert dock.models.tree.currentItem().parent().text(0) == "fast"

    open_tab(dock, "Retrain")
    assert page.parent_model.currentText() == "harbour-cars"
    QTest.keyClick(page.parent_model, Qt.Key.Key_F)
    assert (page.parent_model.chosen()["name"], dock.engine.model["name"]) == ("fast", "harbour-cars")

    open_tab(dock, "Detect")
    dock.detect.form.add_to_review.setChecked(False)
    second = run(dock)
    assert rows(second, "runs")[0]["model_hash"] != rows(first, "runs")[0]["model_hash"]
    assert 30 < len(rows(second)) < len(rows(first))


def test_a_new_class_leads_to_the_sweep_and_is_then_learnt(dock, sample):
    run(dock)
    workbench = dock.review.workbench
    page = dock.retrain
    wait_until(lambda: not workbench.queue.loading)
    click(dock.detect.review_button)
    for _ in range(6):
        press("C")
        type_class(workbench, "van")
        press("A")
    open_tab(dock, "Retrain")
    assert "“van”" in page.advice.text()
    screenshot("new-class")
    click(page.sweep_button)
    sweep = workbench.session.sweep
    wait_until(lambda: sweep.cell)
    screenshot("sweep-for-class")
    press(*["Space"] * len(sweep.cells))

    start_retraining(dock, 5)
    assert not page.advice.isVisible()
    wait_until(lambda: page.plot.losses or page.panel.task is None, 200)
    assert "van" in page.panel.notes.text(), page.panel.error.text()
    assert "left" in page.panel.status.text()
    assert page.plot.isVisible()


def test_cancelling_leaves_the_models_as_they_were(dock, sample):
    check_everything(run(dock))
    start_retraining(dock, 5)
    trainer = dock.retrain.panel.task.process.processId()
    wait_until(lambda: "Learning" in dock.retrain.panel.notes.text(), 200)
    screenshot("retraining")
    click(dock.retrain.panel.cancel_button)
    assert trainer not in child_engines()
    before = dock.engine.models
    dock.engine.list_models()
    wait_until(lambda: dock.engine.models is not before)
    assert dock.engine.models == before


def test_unsaved_edits_are_not_silently_left_out(dock, sample):
    run(dock)
    boxes = dock.review.workbench.session.layers.detections
    boxes.startEditing()
    boxes.deleteFeature(1)
    start_retraining(dock, 1)
    dock.review.export_action.trigger()
    dialog = wait_until(QApplication.activeModalWidget)
    click(dialog.export_button)
    refusals = dock.retrain.panel.error.text(), dialog.panel.error.text()
    dialog.reject()
    boxes.rollBack()
    assert all("unsaved edits" in refusal for refusal in refusals)


def test_quitting_asks_only_while_retraining(plugin, dock, sample, monkeypatch):
    monkeypatch.setattr(QMessageBox, "question", lambda *_: QMessageBox.StandardButton.No)
    check_everything(run(dock))
    start_retraining(dock, 5)
    assert not plugin.exit_guard.allowExit()
    click(dock.retrain.panel.cancel_button)
    assert plugin.exit_guard.allowExit()


def test_a_review_that_was_only_looked_at_does_not_stop_retraining(dock, sample):
    untouched = run(dock)
    dock.detect.form.add_to_review.setChecked(False)
    check_everything(run(dock))
    start_retraining(dock, 5)
    assert untouched.name in dock.retrain.panel.notes.text()
    wait_until(lambda: "Learning" in dock.retrain.panel.notes.text() or dock.retrain.panel.task is None, 200)
    assert dock.retrain.panel.error.text() == ""


def test_nothing_to_learn_from_is_a_message(dock, sample):
    start_retraining(dock, 1)
    assert "nothing to learn from" in dock.retrain.panel.error.text()
    open_tab(dock, "Detect")
    run(dock)
    start_retraining(dock, 1)
    wait_until(lambda: dock.retrain.panel.task is None)
    assert "Accept, correct, reject or add" in dock.retrain.panel.error.text()


def test_a_model_folder_is_added_and_used(dock, tmp_path, monkeypatch):
    folder = Path(shutil.copytree(ROOT / "resources/models/fast", tmp_path / "theirs"))
    card = json.loads((folder / "card.json").read_text())
    card["name"] = "theirs"
    card["terms"] = "<h1>Free"
    card["classes"][0]["name"] = "glider"
    (folder / "card.json").write_text(json.dumps(card))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))
    open_tab(dock, "Models")
    click(dock.models.add_folder_button)
    finish(dock.models.panel)

    tree = dock.models.tree
    (item,) = wait_until(lambda: tree.findItems("theirs", Qt.MatchFlag.MatchRecursive))
    QTest.mouseClick(tree.viewport(), Qt.MouseButton.LeftButton, pos=tree.visualItemRect(item).center())
    click(dock.models.use_button)
    form = dock.detect.form
    assert form.model.currentText() == "theirs"
    assert form.classes.findText("glider") >= 0
    assert form.terms.text() == "<h1>Free"
    assert form.terms.textFormat() == Qt.TextFormat.PlainText


def test_a_retrained_models_scores_say_what_they_were_measured_on():
    parent = json.loads((ROOT / "resources/models/fast/card.json").read_text())
    assert "cannot be compared" not in describe_model(parent)
    story = "Retrained as boats on 103 decisions about ship, in 910 steps."
    first_release = parent | {
        "parent": {"name": "fast"},
        "training": f"{parent['training']} {story}",
        "scored_on": None,
    }
    text = describe_model(first_release)
    assert "cannot be compared" in text
    assert story in text
    assert "validation" not in text
    assert "Scores on 39 held-out ships: mAP50" in describe_model(first_release | {"scored_on": "39 held-out ships"})
