"""Pointing the map at a box or a cell, and marking them on it."""

from __future__ import annotations

import math

from qgis.core import QgsGeometry, QgsPointXY, QgsRectangle, QgsWkbTypes
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import QObject
from qgis.PyQt.QtGui import QColor

from aqe_plugin.aqe_contract.schema import ACCEPTED, UNREVIEWED
from aqe_plugin.review import style
from aqe_plugin.review.core.ground import Box, Front, Handle, arrowhead, handle_positions
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, RunRecord

# The view is this many box lengths across, and never fewer of the model's pixels than this.
VIEW_LENGTHS = 3
VIEW_PIXELS = 80
WEDGE_REACH = 2.2
ROOM_FOR_HANDLES_PX = 30
MOST_OUTLINED = 2000
SELECTED_COLOUR = "#ff3df2"
CASING_COLOUR = "#c8000000"


class MapView(QObject):
    def __init__(self, session: Session, canvas: QgsMapCanvas, parent: QObject) -> None:
        super().__init__(parent)
        self._session = session
        self._canvas = canvas
        self._ground = session.review.ground
        self._zoom = 1.0
        self._editable = False
        self._bands: list[QgsRubberBand] = []
        kinds = QgsWkbTypes.GeometryType
        self.cell = self._band(kinds.PolygonGeometry, "#ffffff", 2)
        self.wedge = self._band(kinds.PolygonGeometry, "#ffffff", 1)
        self.outline = self._band(kinds.PolygonGeometry, SELECTED_COLOUR, 2)
        self.arrow = self._band(kinds.PolygonGeometry, "#000000", 1)
        self.arrow.setFillColor(QColor(SELECTED_COLOUR))
        self.line = self._band(kinds.LineGeometry, SELECTED_COLOUR, 1)
        self.side_handles = self._band(kinds.PointGeometry, "#000000", 1)
        self.turn_handle = self._band(kinds.PointGeometry, "#000000", 1)
        for band in (self.cell, self.outline):
            band.setSecondaryStrokeColor(QColor(CASING_COLOUR))
        self._shape_handle(self.side_handles, QgsRubberBand.IconType.ICON_FULL_BOX, 7, "#ffffff")
        self._shape_handle(self.turn_handle, QgsRubberBand.IconType.ICON_CIRCLE, 12, SELECTED_COLOUR)
        session.selection.changed.connect(self.redraw)
        session.sweep.moved.connect(self.redraw)
        canvas.destinationCrsChanged.connect(self.redraw)
        canvas.scaleChanged.connect(self.redraw)
        session.review.about_to_write.connect(self._stop_drawing)
        session.saver.about_to_save.connect(self._stop_drawing)
        session.saver.is_map_drawing = canvas.isDrawing

    def close(self) -> None:
        self._canvas.destinationCrsChanged.disconnect(self.redraw)
        self._canvas.scaleChanged.disconnect(self.redraw)
        for band in self._bands:
            self._canvas.scene().removeItem(band)

    def set_editable(self, editable: bool) -> None:
        self._editable = editable
        self.redraw()

    def centre(self) -> QgsPointXY:
        """Return the middle of the map, in the review's CRS."""
        return self._canvas.mapSettings().mapToLayerCoordinates(self._session.layers.detections, self._canvas.center())

    def look_at(self, detection: Detection) -> None:
        run = self._session.review.run_of(detection.row)
        box = self._session.review.box(detection)
        self._session.rasters.raster(run)
        side = max(VIEW_LENGTHS * box.longer_side, VIEW_PIXELS * self._session.review.pixel_size(run)) * self._zoom
        self._show(self._ground.frame(Box.at(box.centre)).square(side))

    def look_at_run(self, run: RunRecord) -> None:
        """Show a run's raster, unless some of it is on the map already."""
        bounds = self._session.rasters.footprint(run).boundingBox()
        layer = self._session.layers.detections
        if not self._canvas.mapSettings().layerExtentToOutputExtent(layer, bounds).intersects(self._canvas.extent()):
            self._show(bounds.scaled(1.05))

    def look_at_cell(self) -> None:
        if cell := self._session.sweep.cell:
            self._show(cell.boundingBox().scaled(1.12))

    def zoom(self, factor: float) -> None:
        """Zoom now, and for the boxes to come."""
        self._zoom *= factor
        self._canvas.zoomByFactor(factor)

    def redraw(self) -> None:
        selection = self._session.selection
        review = self._session.review
        for band in self._bands:
            self._set(band, None)
        self._set(self.cell, self._session.sweep.cell)
        if (detection := selection.single) is None:
            shapes = [each.geometry for each in selection.detections[:MOST_OUTLINED]]
            self._set(self.outline, QgsGeometry.collectGeometry(shapes))
            return
        box = self._session.review.box(detection)
        self.preview(box, with_handles=self._editable and self.has_room_for_handles(box))
        sigma_deg = review.sigma_deg(detection.row)
        # σ speaks of the model's box, not of one that the analyst has corrected.
        if sigma_deg is not None and detection.status in (UNREVIEWED, ACCEPTED):
            colour = style.sigma_colour(sigma_deg)
            self.wedge.setStrokeColor(colour)
            colour.setAlpha(70)
            self.wedge.setFillColor(colour)
            self._set(self.wedge, self._wedge(box, sigma_deg))

    def preview(self, box: Box, with_handles: bool) -> None:
        """Outline a box, which need not be on disk yet."""
        self._set(self.wedge, None)
        self._set(self.outline, self._ground.polygon(box))
        self._set(self.arrow, self._arrow(box) if box.front is Front.AHEAD else None)
        places = handle_positions(self._ground, box)
        stalk = [places[Handle.FRONT], places.pop(Handle.TURN)]
        for band, geometry in (
            (self.line, QgsGeometry.fromPolylineXY(stalk)),
            (self.turn_handle, QgsGeometry.fromPointXY(stalk[1])),
            (self.side_handles, QgsGeometry.fromMultiPointXY(list(places.values()))),
        ):
            self._set(band, geometry if with_handles else None)

    def has_room_for_handles(self, box: Box) -> bool:
        """Tell whether the box is so long on the screen that its handles will not hide the object."""
        settings = self._canvas.mapSettings()
        layer = self._session.layers.detections
        places = handle_positions(self._ground, box)
        front, back = (settings.layerToMapCoordinates(layer, places[end]) for end in (Handle.FRONT, Handle.BACK))
        return front.distance(back) >= ROOM_FOR_HANDLES_PX * settings.mapUnitsPerPixel()

    def preview_side(self, start: QgsPointXY, end: QgsPointXY) -> None:
        self._set(self.line, QgsGeometry.fromPolylineXY([start, end]))

    def _stop_drawing(self) -> None:
        """QGIS draws from a GeoPackage without locking it, and would stumble over a half-written change."""
        unfinished = self._canvas.isDrawing()
        self._canvas.stopRendering()
        if unfinished:
            self._canvas.refresh()

    def _arrow(self, box: Box) -> QgsGeometry:
        frame = self._ground.frame(box)
        corners = [frame.point(right, ahead) for right, ahead in arrowhead(box)]
        return QgsGeometry.fromPolygonXY([corners])

    def _wedge(self, box: Box, sigma_deg: float) -> QgsGeometry:
        """Return ±σ about the long axis, beyond each end of the box so that the object stays clear."""
        frame = self._ground.frame(box)
        angles = [math.radians(sigma_deg * step / 4) for step in range(-4, 5)]
        parts = []
        for end in (box.length / 2, -box.length / 2):
            arcs = [(end, angle) for angle in angles] + [(end * WEDGE_REACH, angle) for angle in reversed(angles)]
            parts.append([[frame.point(reach * math.sin(angle), reach * math.cos(angle)) for reach, angle in arcs]])
        return QgsGeometry.fromMultiPolygonXY(parts)

    def _show(self, bounds: QgsRectangle) -> None:
        settings = self._canvas.mapSettings()
        layer = self._session.layers.detections
        self._canvas.setExtent(settings.layerExtentToOutputExtent(layer, bounds))
        self._canvas.refresh()

    def _set(self, band: QgsRubberBand, geometry: QgsGeometry | None) -> None:
        shown = geometry is not None and not geometry.isEmpty()
        if shown:
            band.setToGeometry(geometry, self._session.layers.detections)
        band.setVisible(shown)

    def _band(self, kind: QgsWkbTypes.GeometryType, colour: str, width_px: int) -> QgsRubberBand:
        band = QgsRubberBand(self._canvas, kind)
        band.setStrokeColor(QColor(colour))
        band.setFillColor(QColor(0, 0, 0, 0))
        band.setWidth(width_px)
        self._bands.append(band)
        return band

    @staticmethod
    def _shape_handle(band: QgsRubberBand, icon: QgsRubberBand.IconType, size_px: int, colour: str) -> None:
        band.setIcon(icon)
        band.setIconSize(size_px)
        band.setFillColor(QColor(colour))
