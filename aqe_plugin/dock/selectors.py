"""The choices of a model and of a device, which several pages share."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsSettings
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QWidget

from aqe_plugin.devices import DEVICES, FLOAT32_HELP, device_arguments
from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.widgets import narrow

_DEVICE_SETTING = "aqe_detector/device"
_FLOAT32_SETTING = "aqe_detector/float32"


class ModelBox(QComboBox):
    """Shows the model in use, or another that is picked here, until the one in use changes."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self._engine = engine
        self._in_use = ""
        narrow(self)
        engine.changed.connect(self._fill)

    def chosen(self) -> dict[str, Any]:
        return self._engine.models[self.currentIndex()]

    def reset(self) -> None:
        self.setCurrentIndex(self.findData(self._in_use))

    def _fill(self) -> None:
        shown = self.currentData()
        self.clear()
        for model in self._engine.models:
            self.addItem(model["name"], model["path"])
        if self._engine.models:
            if self._in_use != self._engine.model["path"] or self.findData(shown) < 0:
                self._in_use = self._engine.model["path"]
                shown = self._in_use
            self.setCurrentIndex(self.findData(shown))


class DeviceChoice(QWidget):
    """The choice belongs to the computer, not to a project, so it is kept in QGIS's settings."""

    def __init__(self) -> None:
        super().__init__()
        self.device = QComboBox()
        self.device.addItems(DEVICES)
        self.device.setCurrentIndex(_chosen_device())
        self.device.setToolTip("For detecting and retraining. Automatic takes an NVIDIA card if PyTorch can use it.")
        self.float32 = QCheckBox("float32")
        self.float32.setChecked(_wants_float32())
        self.float32.setToolTip(FLOAT32_HELP)
        narrow(self.device)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.device)
        layout.addWidget(self.float32)
        self.device.currentIndexChanged.connect(lambda index: QgsSettings().setValue(_DEVICE_SETTING, index))
        self.float32.toggled.connect(lambda checked: QgsSettings().setValue(_FLOAT32_SETTING, checked))


def detection_device_arguments() -> list[str]:
    return device_arguments(_chosen_device(), _wants_float32())


def training_device_arguments() -> list[str]:
    return device_arguments(_chosen_device())


def _chosen_device() -> int:
    return QgsSettings().value(_DEVICE_SETTING, 0, type=int)


def _wants_float32() -> bool:
    return QgsSettings().value(_FLOAT32_SETTING, False, type=bool)
