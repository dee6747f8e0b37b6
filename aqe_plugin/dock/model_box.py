"""The list from which the model in use is chosen."""

from __future__ import annotations

from qgis.PyQt.QtWidgets import QComboBox

from aqe_plugin.engine.client import Engine
from aqe_plugin.widgets import narrow


class ModelBox(QComboBox):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._engine = engine
        narrow(self)
        engine.changed.connect(self._fill)
        self.activated.connect(lambda: engine.use_model(self.currentData()))

    def _fill(self) -> None:
        self.clear()
        for model in self._engine.models:
            self.addItem(model["name"], model["path"])
        if self._engine.models:
            self.setCurrentIndex(self.findData(self._engine.model["path"]))
