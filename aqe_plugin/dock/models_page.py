"""The Models page: every model under the one that it was trained from."""

from __future__ import annotations

from typing import Any

from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QFileDialog, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from aqe_plugin.dock.task_panel import TaskPanel
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.widgets import Text, button, row, scrolling
from aqe_plugin.wording import describe_model


class ModelsPage(QWidget):
    setup_wanted = pyqtSignal()

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self.tree = QTreeWidget(headerHidden=True)
        self.tree.setFixedHeight(7 * self.fontMetrics().height())
        self.details = Text()
        self.details.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.use_button = button("Use this model", lambda: engine.use_model(self._selected()["path"]))
        self.add_file_button = button("Add a model file…", self._choose_file)
        self.add_folder_button = button("Add a folder…", self._choose_folder)
        self.panel = TaskPanel()
        self.facts = Text(small=True)
        adding = row(self.add_file_button, self.add_folder_button)
        layout = QVBoxLayout(self)
        for widget in (self.tree, self.use_button, adding, self.panel):
            layout.addWidget(widget)
        layout.addWidget(scrolling(self.details), 1)
        layout.addWidget(self.facts)
        layout.addWidget(button("Engine set-up…", self.setup_wanted.emit))
        self.panel.busy_changed.connect(adding.setDisabled)
        self.tree.currentItemChanged.connect(self._describe)
        engine.changed.connect(self._fill)

    def _choose_file(self) -> None:
        self._add(QFileDialog.getOpenFileName(self, "Model", "", "Model (*.zip)")[0])

    def _choose_folder(self) -> None:
        self._add(QFileDialog.getExistingDirectory(self, "Model folder"))

    def _add(self, path: str) -> None:
        if path:
            with self.panel.attempt():
                task = self._engine.run(["models", "add", path])
                self.panel.follow(task, "Adding the model", lambda _: self._engine.list_models())

    def _selected(self) -> dict[str, Any]:
        return self._engine.models[self.tree.currentItem().data(0, Qt.ItemDataRole.UserRole)]

    def _fill(self) -> None:
        self.tree.clear()
        models = self._engine.models
        items: dict[str, QTreeWidgetItem] = {}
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
        self.tree.expandAll()
        if facts := self._engine.facts:
            torch = f"PyTorch {facts['torch']}" if facts["torch"] else "no PyTorch"
            self.facts.say(f"Engine {facts['version']} on {facts['gpu'] or 'the CPU'}, with {torch}.")

    def _describe(self, item: QTreeWidgetItem | None) -> None:
        if item is None or not self._engine.models:
            return
        model = self._selected()
        self.use_button.setEnabled(model is not self._engine.model)
        self.details.say(describe_model(model["card"]))


def _parent_name(model: dict[str, Any]) -> str:
    return (model["card"]["parent"] or {}).get("name", "")
