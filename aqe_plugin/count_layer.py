"""A count on the map: its zones shaded by their numbers, and labelled."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateTransform,
    QgsFeature,
    QgsFillSymbol,
    QgsPalLayerSettings,
    QgsProject,
    QgsProperty,
    QgsRuleBasedRenderer,
    QgsSymbolLayer,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsVectorLayerSimpleLabeling,
    QgsWkbTypes,
)

from aqe_plugin.aqe_contract import counts
from aqe_plugin.errors import Refusal
from aqe_plugin.paths import unused_path
from aqe_plugin.review.core.review import open_layer

# Set on the layer, and saved with the project: the id of the detections that it follows, and the panel's choices.
FOLLOWS = "aqe_detector/counts_of"
CHOICES = "aqe_detector/count_choices"

# Without an audit, the estimate can be further from the truth than the boxes are.
_NUMBER = 'if("low" IS NULL, "boxes", "estimate")'
_SHADE = f"""
    with_variable('share', {_NUMBER} / max(maximum({_NUMBER}, group_by := "class"), 1),
    color_rgba(255 - 25 * @share, 245 - 165 * @share, 190 - 170 * @share, 55))
"""
_LABEL = f"""
    "zone" || '\\n' || CASE
        WHEN "estimate" IS NULL THEN "class" || ': ' || "basis"
        WHEN "basis" = '{counts.CHECKED}' THEN "boxes" || ' ' || "class"
        WHEN "low" IS NULL THEN "boxes" || ' ' || "class" || ', not audited'
        ELSE 'about ' || round("estimate") || ' ' || "class" || ' (' || "low" || '–' || "high" || ')'
    END || CASE WHEN "searched" > 0 AND "searched" < 0.99
        THEN '\\n' || floor(100 * "searched") || ' % searched' ELSE '' END
"""


def style_counts(layer: QgsVectorLayer) -> None:
    shaded = QgsFillSymbol.createSimple({"color": "240,160,100,55", "outline_color": "#e65014", "outline_width": "0.6"})
    fill = QgsSymbolLayer.Property.PropertyFillColor
    shaded.symbolLayer(0).setDataDefinedProperty(fill, QgsProperty.fromExpression(_SHADE))
    hatched = QgsFillSymbol.createSimple({"color": "#a0a0a0", "style": "diagonal_x", "outline_color": "#a0a0a0"})
    root = QgsRuleBasedRenderer.Rule(None)
    # A whole table has a row for every class, and their empty ones would only darken the zones.
    is_shown = '(maximum("boxes", group_by := "class") > 0 OR maximum("boxes") = 0)'
    for symbol, condition, title in (
        (shaded, '"estimate" IS NOT NULL', "Counted: darker is more"),
        (hatched, '"estimate" IS NULL', "Not searched"),
    ):
        root.appendChild(QgsRuleBasedRenderer.Rule(symbol, filterExp=f"{condition} AND {is_shown}", label=title))
    layer.setRenderer(QgsRuleBasedRenderer(root))

    labels = QgsPalLayerSettings()
    labels.fieldName = _LABEL
    labels.isExpression = True
    labels.placement = QgsPalLayerSettings.Placement.Horizontal
    labels.multilineAlign = QgsPalLayerSettings.MultiLineAlign.MultiCenter
    text = labels.format()
    text.setSize(9)
    text.buffer().setEnabled(True)
    labels.setFormat(text)
    layer.setLabeling(QgsVectorLayerSimpleLabeling(labels))
    layer.setLabelsEnabled(True)


def find_count_layer(detections: QgsVectorLayer) -> QgsVectorLayer | None:
    layers = QgsProject.instance().mapLayers().values()
    return next((layer for layer in layers if layer.customProperty(FOLLOWS) == detections.id()), None)


def add_count_layer(table: QgsVectorLayer, detections: QgsVectorLayer, review: Path) -> QgsVectorLayer:
    """Make an empty file like `table` beside the review, and put it below the review's boxes."""
    path = unused_path(review.parent, f"{review.stem}-counts", ".gpkg")
    project = QgsProject.instance()
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerName = counts.LAYER
    kind = QgsWkbTypes.Type.MultiPolygon
    writer = QgsVectorFileWriter.create(
        str(path), table.fields(), kind, table.crs(), project.transformContext(), options
    )
    if writer.hasError():
        raise Refusal(f"{path} could not be written. Use “Save…” to put the counts in another folder.")
    del writer  # which closes the file
    layer = open_layer(path, counts.LAYER, "Counts")
    layer.setCrs(table.crs())
    layer.setCustomProperty(FOLLOWS, detections.id())
    layer.setReadOnly(True)  # edits would be lost at the next count
    style_counts(layer)
    project.addMapLayer(layer, False)
    node = project.layerTreeRoot().findLayer(detections)
    group = node.parent() if node else project.layerTreeRoot()
    group.insertLayer(group.children().index(node) + 1 if node else 0, layer)
    return layer


def show_counts(layer: QgsVectorLayer, rows: list[QgsFeature], table: QgsVectorLayer) -> None:
    """Replace what the layer holds with some rows of `table`."""
    transform = QgsCoordinateTransform(table.crs(), layer.crs(), QgsProject.instance())
    features = []
    for row in rows:
        feature = QgsFeature(layer.fields())
        for name in counts.COLUMNS:
            feature[name] = row[name]
        shape = row.geometry()
        shape.transform(transform)
        shape.convertToMultiType()
        feature.setGeometry(shape)
        features.append(feature)
    provider = layer.dataProvider()
    if not (provider.truncate() and provider.addFeatures(features)[0]):
        raise Refusal(f"The layer “{layer.name()}” could not be brought up to date. Remove it, and add it again.")
    layer.updateExtents()
    layer.triggerRepaint()
