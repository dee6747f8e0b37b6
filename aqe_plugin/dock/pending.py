"""Detections that have not yet reached their review, remembered so that they can even after QGIS was closed."""

from __future__ import annotations

import hashlib
import json
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from qgis.core import QgsMapLayer, QgsProject, QgsRasterLayer, QgsSettings
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.addresses import file_name, redacted
from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.rasters import find_layer, gdal_name, has_secrets, shared_credentials
from aqe_plugin.paths import partial_folder
from aqe_plugin.review.core.training_labels import is_untouched
from aqe_plugin.widgets import Text, button, row

_SETTING = "aqe_detector/pending"
_UNREDACTED_SETTING = "aqe_detector/runs"  # of release 0.1.0, which stored addresses whole


@dataclass(frozen=True)
class PendingDetection:
    """It holds no secret: a raster that needs one is taken from the project again."""

    arguments: list[str]
    """The command, the rasters, and then the options."""
    secret_rasters: list[str]
    """Those of the arguments whose login or signature is in their layer."""
    output: str
    """`review` itself, or a fresh file to be merged into it."""
    review: str
    area_file: str | None
    project: str
    layer_keys: list[str]

    @classmethod
    def of(
        cls, arguments: list[str], layers: list[QgsRasterLayer], output: Path, review: Path, area_file: Path | None
    ) -> PendingDetection:
        secret = [
            gdal_name(layer) for layer in layers if layer.providerType() == "gdal" and has_secrets(layer.source())
        ]
        return cls(
            arguments=[redacted(argument) for argument in arguments],
            secret_rasters=[redacted(name) for name in secret if name in arguments],
            output=str(output),
            review=str(review),
            area_file=str(area_file) if area_file else None,
            project=QgsProject.instance().fileName(),
            layer_keys=list(map(_layer_key, layers)),
        )

    def running(self, arguments: list[str]) -> PendingDetection:
        """Return the same detection with other arguments, as when a copy has taken its raster's place."""
        return replace(self, arguments=[redacted(argument) for argument in arguments])

    @property
    def awaits_merge(self) -> bool:
        """An output in which the analyst has begun to work is a review of its own."""
        return self.output != self.review and is_untouched(Path(self.output))

    @property
    def can_continue(self) -> bool:
        return partial_folder(Path(self.output)).is_dir() or self.awaits_merge

    def layers(self) -> list[QgsRasterLayer]:
        return [layer for layer in QgsProject.instance().mapLayers().values() if _layer_key(layer) in self.layer_keys]

    def command(self) -> tuple[list[str], dict[str, str]]:
        """Return the engine's arguments, whole again, and the rasters' credentials."""
        layers = {redacted(gdal_name(layer)): layer for layer in self.layers() if layer.providerType() == "gdal"}
        found = {name: layers.get(name) or find_layer(name, QgsProject.instance()) for name in self.secret_rasters}
        if lost := [file_name(name) for name, layer in found.items() if layer is None]:
            raise Refusal(f"Add {lost[0]} to the project again, as its login or signature is never stored.")
        arguments = [gdal_name(found[word]) if word in found else word for word in self.arguments]
        return arguments, shared_credentials(found.values())

    def remember(self) -> None:
        _store([*self._others(), self])

    def forget(self) -> None:
        """Remove what only this detection needed. Its output stays."""
        shutil.rmtree(partial_folder(Path(self.output)), ignore_errors=True)
        if self.area_file:
            Path(self.area_file).unlink(missing_ok=True)
        _store(self._others())

    def discard(self) -> None:
        if self.awaits_merge:
            Path(self.output).unlink()
        self.forget()

    def _others(self) -> list[PendingDetection]:
        return [other for other in _stored() if other.output != self.output]


def pending_in_project() -> list[PendingDetection]:
    """The oldest first. A project that has been saved under a new name is known by its layer."""
    project = QgsProject.instance().fileName()
    return [pending for pending in _stored() if pending.project == project or pending.layers()]


def _stored() -> list[PendingDetection]:
    settings = QgsSettings()
    settings.remove(_UNREDACTED_SETTING)
    stored = (PendingDetection(**fields) for fields in json.loads(settings.value(_SETTING, "[]")))
    return [pending for pending in stored if pending.can_continue]


def _store(detections: list[PendingDetection]) -> None:
    settings = QgsSettings()
    settings.setValue(_SETTING, json.dumps([asdict(pending) for pending in detections]))
    settings.sync()


def _layer_key(layer: QgsMapLayer) -> str:
    """A layer's id spells out its first name, which may be the end of a signed address."""
    return hashlib.sha256(layer.id().encode()).hexdigest()


class PendingPanel(QWidget):
    """The offer to go on with a detection that was stopped, or whose merge was. Each signal carries it."""

    continue_wanted = pyqtSignal(object)
    open_wanted = pyqtSignal(object)
    discard_wanted = pyqtSignal(object)

    def __init__(self) -> None:
        super().__init__()
        self._pending: PendingDetection | None = None
        self.text = Text()
        self.continue_button = button("", lambda: self.continue_wanted.emit(self._pending))
        self.open_button = button("Open on its own", lambda: self.open_wanted.emit(self._pending))
        self.discard_button = button("Discard", lambda: self.discard_wanted.emit(self._pending))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.text)
        layout.addWidget(row(self.continue_button, self.open_button, self.discard_button))

    def offer(self, pending: PendingDetection | None) -> None:
        self._pending = pending
        self.setVisible(pending is not None)
        if pending is not None:
            finished = pending.awaits_merge
            state = "is done, but not merged into it" if finished else "stopped part of the way"
            self.text.say(f"The search for {Path(pending.review).name} {state}.")
            self.continue_button.setText("Merge" if finished else "Continue")
            self.open_button.setVisible(finished)
