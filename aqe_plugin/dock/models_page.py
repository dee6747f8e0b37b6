"""The Models page: every model under the one that it was trained from."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QFileDialog, QInputDialog, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.widgets import Text, button, confirm, row, scrolling
from aqe_plugin.wording import describe_model

# A .pt is refused, but whoever has one should be able to choose it and be told what to do.
_MODEL_FILES = "Models and Ultralytics OBB exports (*.zip *.onnx *.pt)"


class ModelsPage(QWidget):
    setup_wanted = pyqtSignal()

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self._to_select = ""
        self.tree = QTreeWidget(headerHidden=True)
        self.tree.setFixedHeight(7 * self.fontMetrics().height())
        self.details = Text()
        self.details.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.use_button = button("Use this model", lambda: engine.use_model(self._selected()["path"]))
        self.rename_button = button("Rename…", self._rename)
        self.export_button = button("Export…", self._export)
        self.delete_button = button("Delete…", self._delete)
        self.add_file_button = button("Add a model file…", self._choose_file)
        self.add_folder_button = button("Add a folder…", self._choose_folder)
        self.panel = TaskPanel()
        self.facts = Text(small=True)
        adding = row(self.add_file_button, self.add_folder_button)
        managing = row(self.rename_button, self.export_button, self.delete_button)
        layout = QVBoxLayout(self)
        for widget in (self.tree, self.use_button, managing, adding, self.panel):
            layout.addWidget(widget)
        layout.addWidget(scrolling(self.details), 1)
        layout.addWidget(self.facts)
        layout.addWidget(button("Engine set-up…", self.setup_wanted.emit))
        self.panel.busy_changed.connect(adding.setDisabled)
        self.panel.busy_changed.connect(managing.setDisabled)
        self.tree.currentItemChanged.connect(self._describe)
        engine.changed.connect(self._fill)

    def _choose_file(self) -> None:
        self._add(QFileDialog.getOpenFileName(self, "Model", "", _MODEL_FILES)[0])

    def _choose_folder(self) -> None:
        self._add(QFileDialog.getExistingDirectory(self, "Model folder"))

    def _add(self, path: str) -> None:
        if path:
            self._run(["add", path], "Adding the model", self._relist)

    def _rename(self) -> None:
        model = self._selected()
        is_in_use = model is self._engine.model

        def follow(result: dict[str, Any]) -> None:
            if is_in_use:
                self._engine.use_model(result["path"])
            self._relist(result)

        name, is_accepted = QInputDialog.getText(self, "Rename the model", "Name", text=model["name"])
        if is_accepted and name.strip() != model["name"]:
            self._run(["rename", model["name"], name.strip()], "Renaming the model", follow)

    def _export(self) -> None:
        name = self._selected()["name"]
        typed = QFileDialog.getSaveFileName(self, "Export the model", str(Path.home() / f"{name}.zip"), "*.zip")[0]
        if typed:
            # The dialog has asked about replacing the name that was typed, and no other.
            output = [typed, "--overwrite"] if typed.lower().endswith(".zip") else [f"{typed}.zip"]
            arguments = ["export", name, "-o", *output]
            self._run(arguments, "Exporting the model", lambda _: self.panel.status.say(f"Wrote {output[0]}"))

    def _delete(self) -> None:
        name = self._selected()["name"]
        if confirm(self, f"Delete the model “{name}” for good? Reviews that it made will still open."):
            self._run(["delete", name], "Deleting the model", self._relist)

    def _run(self, arguments: list[str], title: str, then: Callable[[dict[str, Any]], object]) -> None:
        with self.panel.attempt():
            self.panel.follow(self._engine.run(["models", *arguments]), title, then)

    def _relist(self, result: dict[str, Any]) -> None:
        self._to_select = result["name"] if "path" in result else ""
        self._engine.list_models()

    def _selected(self) -> dict[str, Any]:
        return self._engine.models[self.tree.currentItem().data(0, Qt.ItemDataRole.UserRole)]

    def _fill(self) -> None:
        self.tree.clear()
        models = self._engine.models
        items: dict[str, QTreeWidgetItem] = {}
        shown = None
        waiting = list(enumerate(models))
        while waiting:
            # Parents go in first. Cards can be edited by hand, so a ring of parents must not stall this.
            names = {model["card"]["name"] for _, model in waiting}
            index, model = min(waiting, key=lambda entry: _parent_name(entry[1]) in names)
            waiting.remove((index, model))
            in_use = model is self._engine.model
            title = f"{model['name']} (in use)" if in_use else model["name"]
            item = QTreeWidgetItem(items.get(_parent_name(model), self.tree), [title])
            items[model["card"]["name"]] = item
            item.setData(0, Qt.ItemDataRole.UserRole, index)
            if in_use:
                self.tree.setCurrentItem(item)
            if model["name"] == self._to_select:
                shown = item
                self._to_select = ""
        self.tree.expandAll()
        if shown is not None:
            self.tree.setCurrentItem(shown)
        if facts := self._engine.facts:
            torch = f"PyTorch {facts['torch']}" if facts["torch"] else "no PyTorch"
            self.facts.say(f"Engine {facts['version']} on {facts['gpu'] or 'the CPU'}, with {torch}.")

    def _describe(self, item: QTreeWidgetItem | None) -> None:
        if item is None or not self._engine.models:
            return
        model = self._selected()
        self.use_button.setEnabled(model is not self._engine.model)
        self.rename_button.setDisabled(model["bundled"])
        self.delete_button.setDisabled(model["bundled"])
        self.details.say(describe_model(model["card"]))


def _parent_name(model: dict[str, Any]) -> str:
    return (model["card"]["parent"] or {}).get("name", "")
