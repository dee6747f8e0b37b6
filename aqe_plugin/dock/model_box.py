"""A list of the models."""

from __future__ import annotations

from typing import Any

from qgis.PyQt.QtWidgets import QComboBox

from aqe_plugin.engine.client import Engine
from aqe_plugin.widgets import narrow


class ModelBox(QComboBox):
    """Shows the model in use, or another that is picked here, until the one in use changes."""

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine, self._in_use = engine, ""
        narrow(self)
        engine.changed.connect(self._fill)

    def chosen(self) -> dict[str, Any]:
        return self._engine.models[self.currentIndex()]

    def _fill(self) -> None:
        shown = self.currentData()
        self.clear()
        for model in self._engine.models:
            self.addItem(model["name"], model["path"])
        if self._engine.models:
            if self._in_use != self._engine.model["path"] or self.findData(shown) < 0:
                shown = self._in_use = self._engine.model["path"]
            self.setCurrentIndex(self.findData(shown))
