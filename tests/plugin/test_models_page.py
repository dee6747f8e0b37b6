"""Adding another program's model, and renaming, exporting and deleting it."""

import subprocess
import zipfile

from desktop import ENGINE_PYTHON, ROOT, click, screenshot, wait_until
from panel import finish, open_tab, rows, run
from qgis.PyQt.QtWidgets import QFileDialog, QInputDialog, QMessageBox

from aqe_plugin.engine_client.environment import child_variables


def test_an_ultralytics_export_is_added_used_renamed_exported_and_deleted(dock, sample, tmp_path, monkeypatch):
    page = dock.models

    def choose(button, dialog, method, answer):
        monkeypatch.setattr(dialog, method, lambda *_, **__: answer)
        click(button)

    def wait_for_selection(title):
        finish(page.panel)
        wait_until(lambda: page.tree.currentItem().text(0) == title)

    open_tab(dock, "Models")
    assert not page.rename_button.isEnabled() and not page.delete_button.isEnabled()
    (tmp_path / "best.pt").touch()
    choose(page.add_file_button, QFileDialog, "getOpenFileName", (str(tmp_path / "best.pt"), ""))
    assert "yolo export" in wait_until(page.panel.error.text)
    screenshot("models-refusal")

    graph = tmp_path / "best.onnx"
    subprocess.run(
        [ENGINE_PYTHON, "-P", ROOT / "tests/support/obb_exports.py", graph], env=child_variables(), check=True
    )
    choose(page.add_file_button, QFileDialog, "getOpenFileName", (str(graph), ""))
    wait_for_selection("best")
    assert "red buoy, green buoy" in page.details.text()
    click(page.use_button)

    choose(page.rename_button, QInputDialog, "getText", (" buoys ", True))
    wait_for_selection("buoys (in use)")
    screenshot("models-imported")
    open_tab(dock, "Detect")
    assert rows(run(dock), "runs")[0]["model"] == "buoys"

    open_tab(dock, "Models")
    choose(page.export_button, QFileDialog, "getSaveFileName", (str(tmp_path / "sent"), ""))
    finish(page.panel)
    assert zipfile.is_zipfile(tmp_path / "sent.zip")
    click(page.export_button)
    assert "already exists" in wait_until(page.panel.error.text), "the dialog asked only about the name as typed"

    choose(page.delete_button, QMessageBox, "question", QMessageBox.StandardButton.No)
    assert page.panel.task is None
    choose(page.delete_button, QMessageBox, "question", QMessageBox.StandardButton.Yes)
    wait_for_selection("fast (in use)")
    assert "buoys" not in [model["name"] for model in dock.engine.models]
