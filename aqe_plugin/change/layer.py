"""A comparison's layer in the QGIS project."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProject, QgsVectorLayer

from aqe_plugin.aqe_contract.addresses import locate
from aqe_plugin.aqe_contract.changes import CHANGE_COLOURS, CHANGES, STAYED
from aqe_plugin.layer_files import layer_path
from aqe_plugin.review.core.dates import date_of
from aqe_plugin.review.core.review import open_layer, read_runs
from aqe_plugin.review.layers import make_way
from aqe_plugin.review.style import NOT_REJECTED, Entry, draw_by_rules, outline

# Properties of the layer, saved with the project: the two reviews.
_BEFORE = "aqe_detector/before"
_AFTER = "aqe_detector/after"


def describe_changes(result: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {change}" for change, count in result["counts"].items()) + "."


def set_up(layer: QgsVectorLayer, before: Path, after: Path) -> None:
    """Name and style a comparison, and note its reviews."""
    layer.setName("Changes, {} to {}".format(*(date_of(read_runs(path)) or path.stem for path in (before, after))))
    entries = []
    for change, colour in CHANGE_COLOURS.items():
        symbol = outline(colour, 0.2, opacity=0.7) if change == STAYED else outline(colour, 0.6)
        entries.append(Entry(symbol, f"\"change\" = '{change}' AND {NOT_REJECTED}", change.capitalize()))
    draw_by_rules(layer, entries)
    if layer_path(layer).suffix.lower() == ".gpkg":
        layer.setCustomProperty(_BEFORE, str(before))
        layer.setCustomProperty(_AFTER, str(after))


def add_comparison(path: Path, before: Path, after: Path) -> None:
    """Put a comparison on top of the map, in place of an older one of the same reviews."""
    project = QgsProject.instance()
    if older := find_comparison(before, after):
        project.removeMapLayer(older)
    layer = open_layer(path, CHANGES)
    set_up(layer, before, after)
    project.addMapLayer(layer, False)
    project.layerTreeRoot().insertLayer(0, layer)
    make_way([before, after])


def find_comparison(before: Path, after: Path) -> QgsVectorLayer | None:
    for layer in QgsProject.instance().mapLayers().values():
        if layer.customProperty(_BEFORE) and layer.isValid():
            reviews = [locate(layer.customProperty(key), None, layer_path(layer)) for key in (_BEFORE, _AFTER)]
            if [Path(each).resolve() for each in reviews] == [before.resolve(), after.resolve()]:
                return layer
    return None
