"""The files behind layers, which are all that the engine sees."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path

from qgis.core import QgsMapLayer, QgsProject, QgsProviderRegistry, QgsVectorLayer

from aqe_plugin.errors import Refusal

FINISH_WRITING: dict[Path, Callable[[], None]] = {}
"""For an open review: what writes the confidences that it has learnt and not yet stored."""


def layer_path(layer: QgsMapLayer) -> Path:
    return Path(QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()).get("path") or "")


def saved_file(layer: QgsVectorLayer) -> str:
    if not layer_path(layer).name:
        raise Refusal(f"“{layer.name()}” is not a file. Choose a layer that was saved to disk.")
    return saved(layer_path(layer))


def saved(path: Path) -> str:
    """The path as an argument for the engine, which would miss edits that QGIS has not yet written."""
    for layer in QgsProject.instance().mapLayers().values():
        if isinstance(layer, QgsVectorLayer) and layer.isModified() and layer_path(layer).resolve() == path.resolve():
            raise Refusal(f"The layer “{layer.name()}” of {path.name} has unsaved edits. Save or discard those first.")
    # In a Processing model, an algorithm may be prepared on another thread.
    if path.resolve() in FINISH_WRITING and threading.current_thread() is threading.main_thread():
        FINISH_WRITING[path.resolve()]()
    return str(path)


def refuse_if_loaded(output: Path, project: QgsProject) -> None:
    """Refuse to replace a file under the layers that show it, whose edits would then be lost."""
    for layer in project.mapLayers().values():
        # Unlike Path.is_file, this takes any address for a file that is not there.
        if os.path.isfile(layer_path(layer)) and output.exists() and output.samefile(layer_path(layer)):  # noqa: PTH113
            raise Refusal(
                f"{output.name} is in the project as “{layer.name()}”, so it is not replaced. "
                "Choose another name, or remove its layers first."
            )
