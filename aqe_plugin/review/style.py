"""How a review's layers look. Every line has a dark casing, so that it shows on snow and on asphalt alike."""

from __future__ import annotations

from collections.abc import Iterable

from qgis.core import (
    QgsContrastEnhancement,
    QgsExpression,
    QgsFillSymbol,
    QgsMultiBandColorRenderer,
    QgsPalLayerSettings,
    QgsRasterDataProvider,
    QgsRasterLayer,
    QgsRasterPipe,
    QgsRuleBasedRenderer,
    QgsSimpleLineSymbolLayer,
    QgsSingleBandGrayRenderer,
    QgsSingleSymbolRenderer,
    QgsVectorLayer,
    QgsVectorLayerSimpleLabeling,
)
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor

from aqe_plugin.aqe_contract.addresses import file_name
from aqe_plugin.errors import Refusal
from aqe_plugin.layer_files import layer_path
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.store.records import RunRecord

# From blue to orange, which every common kind of colour blindness tells apart; doubtful lines are also thicker.
# The least σ in degrees, the colour, the line's width in millimetres and the legend.
RAMP = (
    (0, "#2f8cff", 0.35, "Angle ± under 2°"),
    (2, "#8fe3ff", 0.35, "Angle ± 2 to 5°"),
    (5, "#ffdd33", 0.55, "Angle ± 5 to 10°"),
    (10, "#ff6a1f", 0.7, "Angle ± over 10°"),
)
ROUND_COLOUR = "#c7b3e0"
KEPT_COLOUR = "#ffffff"
REJECTED_COLOUR = "#c8c8c8"
# Further out, labels would hide their boxes and slow the map.
LABELS_FROM_SCALE = 2500


def sigma_colour(sigma_deg: float | None) -> QColor:
    if sigma_deg is None:
        return QColor(ROUND_COLOUR)
    return QColor([colour for least_deg, colour, *_ in RAMP if least_deg <= max(sigma_deg, 0)][-1])


def style_detections(layer: QgsVectorLayer) -> None:
    """Colour unreviewed boxes by how sure their angle is, and set the reviewed ones apart."""
    try:
        runs = read_runs(layer_path(layer)).values()
        no_angle = _is_one_of(name for run in runs for name in run.round_classes)
        _label_other_classes(layer, (name for run in runs for name in run.classes))
    except Refusal:
        # Outside a review, such as in GeoJSON, no card says which classes are round.
        no_angle = '"azimuth_deg" IS NULL'
    waiting = "\"status\" = 'unreviewed'"
    root = QgsRuleBasedRenderer.Rule(None)

    def rule(symbol: QgsFillSymbol, condition: str, label: str) -> None:
        root.appendChild(QgsRuleBasedRenderer.Rule(symbol, filterExp=condition, label=label))

    limits = [f' AND "angle_sigma_deg" < {least_deg}' for least_deg, *_ in RAMP[1:]]
    for (least_deg, colour, width_mm, label), limit in zip(RAMP, [*limits, ""]):
        condition = f'{waiting} AND "angle_sigma_deg" >= {least_deg}{limit} AND NOT ({no_angle})'
        rule(_outline(colour, width_mm), condition, label)
    rule(_outline(ROUND_COLOUR, 0.35), f'{waiting} AND ({no_angle} OR "angle_sigma_deg" IS NULL)', "No angle")
    # This also draws a box from QGIS's own tools, which has no status until it is saved.
    rule(_outline(KEPT_COLOUR, 0.35), "coalesce(\"status\", '') NOT IN ('unreviewed', 'rejected')", "Reviewed")
    rule(_outline(REJECTED_COLOUR, 0.25, Qt.PenStyle.DotLine, 0.6), "\"status\" = 'rejected'", "Rejected")
    layer.setRenderer(QgsRuleBasedRenderer(root))
    layer.triggerRepaint()


def style_candidates(layer: QgsVectorLayer) -> None:
    layer.setRenderer(QgsSingleSymbolRenderer(_outline("#ff9df0", 0.3, Qt.PenStyle.DashLine, 0.65)))


def style_checked_areas(layer: QgsVectorLayer) -> None:
    symbol = {"color": "0,200,150,28", "outline_color": "0,200,150,150", "outline_width": "0.25"}
    layer.setRenderer(QgsSingleSymbolRenderer(QgsFillSymbol.createSimple(symbol)))


def style_unsearched(layer: QgsVectorLayer) -> None:
    symbol = {"color": "160,160,160,170", "style": "b_diagonal", "outline_color": "160,160,160,170"}
    layer.setRenderer(QgsSingleSymbolRenderer(QgsFillSymbol.createSimple(symbol)))


def style_raster(layer: QgsRasterLayer, run: RunRecord) -> None:
    """Show a raster smoothly, and the run's own file in the bands and stretch that the model saw."""
    provider = layer.dataProvider()
    # QGIS's own resampling, unlike GDAL's, shifts a close-up by up to half a pixel.
    if provider.setZoomedInResamplingMethod(QgsRasterDataProvider.ResamplingMethod.Cubic):
        layer.setResamplingStage(QgsRasterPipe.ResamplingStage.Provider)
    if file_name(layer.source()) != run.file_name or max(run.bands) > layer.bandCount():
        return
    layer.brightnessFilter().setGamma(1 / run.gamma)
    if not run.stretch:
        return
    contrasts = []
    for band, (darkest, brightest) in zip(run.bands, run.stretch):
        contrast = QgsContrastEnhancement(provider.dataType(band))
        contrast.setContrastEnhancementAlgorithm(
            QgsContrastEnhancement.ContrastEnhancementAlgorithm.StretchToMinimumMaximum
        )
        contrast.setMinimumValue(darkest)
        contrast.setMaximumValue(brightest)
        contrasts.append(contrast)
    if len(set(run.bands)) == 1:
        renderer = QgsSingleBandGrayRenderer(provider, run.bands[0])
        renderer.setContrastEnhancement(contrasts[0])
    else:
        renderer = QgsMultiBandColorRenderer(provider, *run.bands, *contrasts)
    layer.setRenderer(renderer)


def _label_other_classes(layer: QgsVectorLayer, known: Iterable[str]) -> None:
    """Write their class by the analyst's own kinds of object, which look like any other reviewed box."""
    settings = QgsPalLayerSettings()
    settings.fieldName = f'CASE WHEN NOT ({_is_one_of(known)}) THEN "class" END'
    settings.isExpression = True
    settings.scaleVisibility = True
    settings.minimumScale = LABELS_FROM_SCALE
    settings.placement = QgsPalLayerSettings.Placement.OutsidePolygons
    text = settings.format()
    text.setSize(8)
    text.buffer().setEnabled(True)
    settings.setFormat(text)
    layer.setLabeling(QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)


def _is_one_of(class_names: Iterable[str]) -> str:
    names = ", ".join(QgsExpression.quotedString(name) for name in sorted(set(class_names)))
    return f'"class" IN ({names})' if names else "FALSE"


def _outline(
    colour: str, width_mm: float, dashes: Qt.PenStyle = Qt.PenStyle.SolidLine, opacity: float = 1
) -> QgsFillSymbol:
    casing = QgsSimpleLineSymbolLayer(QColor(0, 0, 0, 170), width_mm + 0.4)
    line = QgsSimpleLineSymbolLayer(QColor(colour), width_mm, dashes)
    # Layers given to the constructor are freed twice in QGIS 3.22.
    symbol = QgsFillSymbol()
    symbol.deleteSymbolLayer(0)
    for layer in (casing, line):
        layer.setPenJoinStyle(Qt.PenJoinStyle.MiterJoin)
        symbol.appendSymbolLayer(layer)
    symbol.setOpacity(opacity)
    return symbol
