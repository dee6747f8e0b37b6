"""The arrowhead that marks a box's front on the map."""

from __future__ import annotations

from qgis.core import (
    QgsFillSymbol,
    QgsGeometryGeneratorSymbolLayer,
    QgsLineSymbol,
    QgsMarkerLineSymbolLayer,
    QgsMarkerSymbol,
    QgsRectangle,
    QgsVector,
    QgsVectorLayer,
)

from aqe_plugin.review.core.ground import Box, Ground

_SIZE_MM = 2.4
# On a box that is shorter on the screen than its arrow, that would hide it.
HAS_ROOM_FOR_ARROW = f'"heading_deg" IS NOT NULL AND "length_m" * 1000 > {_SIZE_MM} * coalesce(@map_scale, 0)'


def arrow_symbol(layer: QgsVectorLayer) -> QgsFillSymbol:
    """Return a triangle at the end of a line that is not drawn, from a box's centre to its front."""
    head = {"name": "triangle", "color": "white", "outline_color": "0,0,0,200", "outline_width": "0.2"}
    place = {"size": str(_SIZE_MM), "angle": "90", "offset": f"0,{-_SIZE_MM / 2}"}
    marks = QgsMarkerLineSymbolLayer.create({"placement": "lastvertex", "rotate": "1"})
    marks.setSubSymbol(QgsMarkerSymbol.createSimple(head | place))
    line = QgsLineSymbol()
    line.changeSymbolLayer(0, marks)
    generator = QgsGeometryGeneratorSymbolLayer.create({"geometryModifier": _to_front(layer), "SymbolType": "Line"})
    generator.setSubSymbol(line)
    symbol = QgsFillSymbol()
    symbol.changeSymbolLayer(0, generator)
    return symbol


def _to_front(layer: QgsVectorLayer) -> str:
    """A heading is from true north, so the expression holds where a metre east and north lead in the layer's CRS."""
    extent = layer.extent() if layer.featureCount() else QgsRectangle()
    east = QgsVector(1, 0)
    north = QgsVector(0, 1)
    if not extent.isEmpty():
        frame = Ground(layer.crs()).frame(Box.at(extent.center()))
        east = frame.point(1, 0) - frame.origin
        north = frame.point(0, 1) - frame.origin
    dx, dy = (
        f'"length_m" * ({eastward!r} * sin(radians("heading_deg")) + {northward!r} * cos(radians("heading_deg")))'
        for eastward, northward in ((east.x(), north.x()), (east.y(), north.y()))
    )
    front = f"intersection(make_line(@centre, translate(@centre, {dx}, {dy})), boundary($geometry))"
    # The patch of a legend has no fields.
    in_legend = "make_line(translate(@centre, -1, 0), @centre)"
    return f"with_variable('centre', centroid($geometry), try(make_line(@centre, {front}), {in_legend}))"
