"""How a review's layers look. Every line has a dark casing, so that it shows on snow and on asphalt alike."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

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
from aqe_plugin.aqe_contract.classes import class_key, round_classes
from aqe_plugin.aqe_contract.colours import class_colours
from aqe_plugin.aqe_contract.schema import NOT_DETECTED
from aqe_plugin.errors import Refusal
from aqe_plugin.layer_files import layer_path
from aqe_plugin.review.arrows import HAS_ROOM_FOR_ARROW, arrow_symbol
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.records import RunRecord
from aqe_plugin.review.store.tables import reading

# From blue to orange, which every common kind of colour blindness tells apart; doubtful lines are also thicker.
# The least σ in degrees, the colour, the line's width in millimetres and the legend.
RAMP = (
    (0, "#2f8cff", 0.35, "Angle ± under 2°"),
    (2, "#8fe3ff", 0.35, "Angle ± 2 to 5°"),
    (5, "#ffdd33", 0.55, "Angle ± 5 to 10°"),
    (10, "#ff6a1f", 0.7, "Angle ± over 10°"),
)
ROUND_COLOUR = "#c7b3e0"
KEPT_COLOUR = "#19e68c"
REJECTED_COLOUR = "#ff8a8a"
CANDIDATE_COLOUR = "#ff9df0"
# The least confidence, the colour and the legend. The colours are the angle's: blue is sure, and orange is doubtful.
CONFIDENCE_RAMP = (
    (0, "#ff6a1f", "Under 50 % sure"),
    (0.5, "#ffdd33", "50 to 75 % sure"),
    (0.75, "#8fe3ff", "75 to 90 % sure"),
    (0.9, "#2f8cff", "Over 90 % sure"),
)
LINE_MM = 0.35
PRESENTATION_LINE_MM = 0.5
# Further out, labels would hide their boxes and slow the map.
LABELS_FROM_SCALE = 2500
MOST_LABELS = 20

ANGLE = "angle"
CLASS = "class"
CONFIDENCE = "confidence"

# A box from QGIS's own tools has no status until it is saved.
NOT_REJECTED = "\"status\" IS NOT 'rejected'"
_WAITING = "\"status\" = 'unreviewed'"
_REVIEWED = "coalesce(\"status\", '') NOT IN ('unreviewed', 'rejected')"
_STYLE_PROPERTY = "aqe_detector/style"


class MapStyle(NamedTuple):
    """What a box's colour tells, and whether the map is for showing to others. It is saved with the project."""

    colouring: str = ANGLE
    is_presentation: bool = False

    @classmethod
    def of(cls, layer: QgsVectorLayer) -> MapStyle:
        return cls(*json.loads(layer.customProperty(_STYLE_PROPERTY) or "[]"))


class Entry(NamedTuple):
    """A line of a legend."""

    symbol: QgsFillSymbol
    condition: str
    label: str


def sigma_colour(sigma_deg: float | None) -> QColor:
    if sigma_deg is None:
        return QColor(ROUND_COLOUR)
    return QColor([colour for least_deg, colour, *_ in RAMP if least_deg <= max(sigma_deg, 0)][-1])


def style_detections(layer: QgsVectorLayer, style: MapStyle | None = None) -> None:
    """Draw boxes in a style; by default, in the one that they last had."""
    style = style or MapStyle.of(layer)
    width_mm = PRESENTATION_LINE_MM if style.is_presentation else LINE_MM
    try:
        runs = read_runs(layer_path(layer)).values()
        with reading(layer_path(layer)) as tables:
            declared = round_classes(tables.database)
        no_angle = _is_one_of([*declared, *(name for run in runs for name in run.round_classes)])
        _label_other_classes(layer, (name for run in runs for name in run.classes))
    except Refusal:
        # Outside a review, such as in GeoJSON, no card says which classes are round.
        no_angle = '"azimuth_deg" IS NULL'
    layer.setLabelsEnabled(layer.labeling() is not None and style.colouring != CLASS and not style.is_presentation)

    if style.colouring == CLASS:
        entries = _by_class(layer, width_mm)
        if not style.is_presentation:
            entries.append(Entry(outline(KEPT_COLOUR, width_mm), "coalesce(\"class\", '') = ''", "No class yet"))
    else:
        entries = _by_angle(no_angle, width_mm) if style.colouring == ANGLE else _by_confidence(layer, width_mm)
        entries.append(Entry(outline(KEPT_COLOUR, width_mm), _REVIEWED, "Reviewed"))
    # A legend for others explains only what is on the map.
    heading = layer.fields().lookupField("heading_deg")
    if heading >= 0 and (not style.is_presentation or isinstance(layer.maximumValue(heading), float)):
        entries.append(Entry(arrow_symbol(layer), f"{HAS_ROOM_FOR_ARROW} AND {NOT_REJECTED}", "Front"))
    if not style.is_presentation:
        # Only on the screen: a print layout never shows them.
        rejected = "\"status\" = 'rejected' AND @layout_name IS NULL"
        entries.append(Entry(outline(REJECTED_COLOUR, 0.25, Qt.PenStyle.DotLine, 0.85), rejected, "Rejected"))
    layer.setCustomProperty(_STYLE_PROPERTY, json.dumps(style))
    draw_by_rules(layer, entries)


def lacks_classes(layer: QgsVectorLayer, names: Iterable[str]) -> bool:
    """Tell whether the layer is coloured by class, and would not draw boxes of one of these."""
    if MapStyle.of(layer).colouring != CLASS or not isinstance(layer.renderer(), QgsRuleBasedRenderer):
        return False
    conditions = " ".join(rule.filterExpression() for rule in layer.renderer().rootRule().children())
    return any(QgsExpression.quotedString(name) not in conditions for name in names if name)


def draw_by_rules(layer: QgsVectorLayer, entries: Iterable[Entry]) -> None:
    root = QgsRuleBasedRenderer.Rule(None)
    for symbol, condition, label in entries:
        root.appendChild(QgsRuleBasedRenderer.Rule(symbol, filterExp=condition, label=label))
    layer.setRenderer(QgsRuleBasedRenderer(root))
    layer.triggerRepaint()


def _by_angle(no_angle: str, width_mm: float) -> list[Entry]:
    entries = []
    limits = [f' AND "angle_sigma_deg" < {least_deg}' for least_deg, *_ in RAMP[1:]]
    for (least_deg, colour, own_width_mm, label), limit in zip(RAMP, [*limits, ""]):
        condition = f'{_WAITING} AND "angle_sigma_deg" >= {least_deg}{limit} AND NOT ({no_angle})'
        entries.append(Entry(outline(colour, max(width_mm, own_width_mm)), condition, label))
    unknown = f'{_WAITING} AND ({no_angle} OR "angle_sigma_deg" IS NULL)'
    return [*entries, Entry(outline(ROUND_COLOUR, width_mm), unknown, "No angle")]


def _by_confidence(layer: QgsVectorLayer, width_mm: float) -> list[Entry]:
    # A read-only review of the first release has no such field, and its score is the nearest thing.
    value = 'coalesce("confidence", 0)' if layer.fields().lookupField("confidence") >= 0 else 'coalesce("score", 0)'
    limits = [f" AND {value} < {least}" for least, *_ in CONFIDENCE_RAMP[1:]]
    return [
        Entry(outline(colour, width_mm), f"{_WAITING} AND {value} >= {least}{limit}", label)
        for (least, colour, label), limit in zip(CONFIDENCE_RAMP, [*limits, ""])
    ][::-1]


def _by_class(layer: QgsVectorLayer, width_mm: float) -> list[Entry]:
    """The commonest class comes first, as in a report. Spellings of one class share an entry."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    with reading(layer_path(layer)) as tables:
        for name, count in queries.count_standing(tables).items():
            spellings[class_key(name)][name] += count
    keys = sorted(spellings, key=lambda key: (-sum(spellings[key].values()), key))
    return [
        Entry(
            outline(colour, width_mm),
            f"{_is_one_of(spellings[key])} AND {NOT_REJECTED}",
            spellings[key].most_common(1)[0][0],
        )
        for key, colour in class_colours(keys).items()
    ]


def style_candidates(layer: QgsVectorLayer) -> None:
    layer.setRenderer(QgsSingleSymbolRenderer(outline(CANDIDATE_COLOUR, 0.3, Qt.PenStyle.DashLine, 0.65)))


def style_checked_areas(layer: QgsVectorLayer) -> None:
    symbol = {"color": "0,200,150,28", "outline_color": "0,200,150,150", "outline_width": "0.25"}
    layer.setRenderer(QgsSingleSymbolRenderer(QgsFillSymbol.createSimple(symbol)))


def style_unsearched(layer: QgsVectorLayer) -> None:
    """A raster that is labelled without detecting is only outlined, since hatching would cover the work."""
    grey = {"color": "160,160,160,170", "outline_color": "160,160,160,170"}
    hatched, clear = (QgsFillSymbol.createSimple({**grey, "style": fill}) for fill in ("b_diagonal", "no"))
    symbol_of = [(hatched, "IS NOT", "Outside the area, or no imagery"), (clear, "IS", "Labelled without detecting")]
    draw_by_rules(layer, [Entry(each, f"\"reason\" {test} '{NOT_DETECTED}'", text) for each, test, text in symbol_of])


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
    settings.fieldName = f'CASE WHEN NOT ({_is_one_of(known)}) AND {NOT_REJECTED} THEN "class" END'
    settings.isExpression = True
    settings.scaleVisibility = True
    settings.minimumScale = LABELS_FROM_SCALE
    settings.placement = QgsPalLayerSettings.Placement.OutsidePolygons
    settings.thinningSettings().setLimitNumberLabelsEnabled(True)
    settings.thinningSettings().setMaximumNumberLabels(MOST_LABELS)
    text = settings.format()
    text.setSize(8)
    text.buffer().setEnabled(True)
    settings.setFormat(text)
    layer.setLabeling(QgsVectorLayerSimpleLabeling(settings))


def _is_one_of(class_names: Iterable[str]) -> str:
    names = ", ".join(QgsExpression.quotedString(name) for name in sorted(set(class_names)))
    return f'"class" IN ({names})' if names else "FALSE"


def outline(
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
