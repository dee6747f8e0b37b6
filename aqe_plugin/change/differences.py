"""The layer that shows what retraining changed."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsProject

from aqe_plugin.aqe_contract.changes import ADDED, CHANGE_COLOURS, DIFFERENCES, DROPPED, GONE, NEW
from aqe_plugin.review.core.review import open_layer
from aqe_plugin.review.layers import make_way
from aqe_plugin.review.style import Entry, draw_by_rules, outline

_LEGEND = {DROPPED: ("Only the old model", CHANGE_COLOURS[GONE]), ADDED: ("Only the new model", CHANGE_COLOURS[NEW])}


def add_differences(path: Path, model_name: str, reviews: list[Path]) -> None:
    """Put the layer on top of the map, with the boxes of the reviews hidden until they are worked on again."""
    layer = open_layer(path, DIFFERENCES, f"What {model_name} changed")
    rules = [
        Entry(outline(colour, 0.6), f"difference = '{value}'", label) for value, (label, colour) in _LEGEND.items()
    ]
    draw_by_rules(layer, rules)
    project = QgsProject.instance()
    project.addMapLayer(layer, False)
    project.layerTreeRoot().insertLayer(0, layer)
    make_way([each.resolve() for each in reviews])
