"""The files behind layers, which are all that the engine sees."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProject, QgsProviderRegistry, QgsVectorLayer

from aqe_plugin.errors import Refusal


def layer_path(layer: QgsVectorLayer) -> Path:
    return Path(QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()).get("path", ""))


def saved_file(layer: QgsVectorLayer) -> str:
    if not layer_path(layer).name:
        raise Refusal(f"“{layer.name()}” is not a file. Choose a layer that was saved to disk.")
    return saved(layer_path(layer))


def saved(path: Path) -> str:
    """The path as an argument for the engine, which would miss edits that QGIS has not yet written."""
    for layer in QgsProject.instance().mapLayers().values():
        if isinstance(layer, QgsVectorLayer) and layer.isModified() and layer_path(layer).resolve() == path.resolve():
            raise Refusal(f"The layer “{layer.name()}” of {path.name} has unsaved edits. Save or discard those first.")
    return str(path)
