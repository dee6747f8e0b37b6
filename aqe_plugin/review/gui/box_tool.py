"""The map tool: select a box, drag it or its handles, or draw a new one."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from qgis.core import QgsPointXY
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool
from qgis.PyQt.QtCore import QPoint, Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QApplication

from aqe_plugin.review.core.ground import Box, Handle, box_from_clicks, dragged_box, handle_positions
from aqe_plugin.review.gui.map_view import MapView
from aqe_plugin.review.session import Session

REACH_PX = 7
# A double click is not a side, nor a click on the first side a width.
SHORTEST_SIDE_PX = 2
SHORTEST_DRAG_PX = 10
_CURSORS = {None: Qt.CursorShape.ArrowCursor, Handle.BODY: Qt.CursorShape.SizeAllCursor}


class Press(NamedTuple):
    """With no handle under the button, dragging pans the map or, while drawing, draws along an object."""

    pixel: QPoint
    handle: Handle | None
    box: Box


class BoxTool(QgsMapTool):
    drawn = pyqtSignal(object)  # a Box that has no class yet; from a drag no width, and from a Shift-click no size
    sketched = pyqtSignal(object)  # the same, while the drag goes on
    drawing_changed = pyqtSignal(bool)

    def __init__(self, session: Session, canvas: QgsMapCanvas, view: MapView) -> None:
        super().__init__(canvas)
        self._session = session
        self._view = view
        self._ground = session.review.ground
        self.drawing = False
        self._clicks: list[QgsPointXY] = []
        self._press: Press | None = None
        self._dragging = False
        self.setCursor(Qt.CursorShape.ArrowCursor)
        # A key pressed in mid-drag must not hand the drag to the next box.
        session.selection.changed.connect(self._let_go)

    def activate(self) -> None:
        super().activate()
        self._view.set_editable(not self.drawing)

    def deactivate(self) -> None:
        self.set_drawing(False)
        self._view.set_editable(False)
        super().deactivate()

    def set_drawing(self, drawing: bool) -> None:
        self.drawing = drawing
        self._clicks = []
        self.setCursor(Qt.CursorShape.CrossCursor if drawing else Qt.CursorShape.ArrowCursor)
        self._view.set_editable(self.isActive() and not drawing)
        self.drawing_changed.emit(drawing)

    def cancel(self) -> None:
        """Drop the drag or the clicks so far; with none, stop drawing."""
        is_under_way = bool(self._clicks) or (self.drawing and self._dragging)
        self._let_go()
        self.set_drawing(is_under_way)

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._press = Press(event.pos(), *self._grip(event.pos()))

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        if press := self._press:
            self._dragging |= (event.pos() - press.pixel).manhattanLength() >= QApplication.startDragDistance() / 2
            if self._dragging and press.handle:
                self._view.preview(self._dragged(press, press.handle, event.pos()), with_handles=True)
            elif self._dragging and self._is_sketching():
                self.sketched.emit(self._sketch(press, event.pos()))
            elif self._dragging:
                self.canvas().panAction(event)
        elif len(self._clicks) == 1:
            self._view.preview_side(self._clicks[0], self._point(event.pos()))
        elif self._clicks:
            self._view.preview(self._box_through(event.pos()), with_handles=False)
        elif not self.drawing:
            self.setCursor(_CURSORS.get(self._grip(event.pos())[0], Qt.CursorShape.PointingHandCursor))

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        if event.button() == Qt.MouseButton.RightButton:
            self.cancel()
            return
        press = self._press
        dragged = self._dragging
        self._press = None
        self._dragging = False
        if press is None:
            return
        if dragged and press.handle:
            if not self._session.attempt(
                self._session.selection.reshape, self._dragged(press, press.handle, event.pos())
            ):
                self._view.redraw()
        elif dragged and self._is_sketching():
            self._end_sketch(press, event.pos())
        elif dragged:
            self.canvas().panActionEnd(event.pos())
        elif self._is_sketching() and event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.drawn.emit(Box.at(self._point(event.pos())))
        elif self.drawing:
            self._click(event.pos())
        elif press.handle in (None, Handle.BODY):
            point = self._point(event.pos())
            reach = REACH_PX * self._pixel_size(event.pos())
            self._session.attempt(self._session.selection.pick, point, reach, self._session.layers.shows_candidates())

    def _let_go(self) -> None:
        if self._press and (self._press.handle or self._is_sketching()):
            self._press = None
            self._dragging = False

    def _is_sketching(self) -> bool:
        return self.drawing and not self._clicks

    def _sketch(self, press: Press, pixel: QPoint) -> Box:
        start = self._point(press.pixel)
        return replace(box_from_clicks(self._ground, start, self._point(pixel), start), width=0.0)

    def _end_sketch(self, press: Press, pixel: QPoint) -> None:
        """A hand that slips during a click means the click."""
        if (pixel - press.pixel).manhattanLength() >= SHORTEST_DRAG_PX:
            self.drawn.emit(self._sketch(press, pixel))
        else:
            self._view.redraw()
            self._click(press.pixel)

    def _click(self, pixel: QPoint) -> None:
        point = self._point(pixel)
        if len(self._clicks) < 2:
            if all(point.distance(click) > SHORTEST_SIDE_PX * self._pixel_size(pixel) for click in self._clicks):
                self._clicks.append(point)
            return
        box = self._box_through(pixel)
        width = self._ground.frame(box).point(box.width, 0).distance(box.centre)
        if width > SHORTEST_SIDE_PX * self._pixel_size(pixel):
            self._clicks = []
            self.drawn.emit(box)

    def _box_through(self, pixel: QPoint) -> Box:
        return box_from_clicks(self._ground, self._clicks[0], self._clicks[1], self._point(pixel))

    def _grip(self, pixel: QPoint) -> tuple[Handle | None, Box]:
        detection = self._session.selection.single
        point = self._point(pixel)
        if self.drawing or detection is None:
            return None, Box.at(point)
        box = self._session.review.box(detection)
        if not self._view.has_room_for_handles(box):
            return Handle.BODY if detection.geometry.contains(point) else None, box
        distances = {handle: place.distance(point) for handle, place in handle_positions(self._ground, box).items()}
        if detection.geometry.contains(point):
            # On a box that is small on the screen, the middle must still move it.
            distances[Handle.BODY] = min(box.centre.distance(point), REACH_PX * self._pixel_size(pixel))
        nearest = min(distances, key=distances.__getitem__)
        return nearest if distances[nearest] <= REACH_PX * self._pixel_size(pixel) else None, box

    def _dragged(self, press: Press, handle: Handle, pixel: QPoint) -> Box:
        return dragged_box(self._ground, press.box, handle, self._point(press.pixel), self._point(pixel))

    def _point(self, pixel: QPoint) -> QgsPointXY:
        return self.toLayerCoordinates(self._session.layers.detections, pixel)

    def _pixel_size(self, pixel: QPoint) -> float:
        return self._point(pixel).distance(self._point(pixel + QPoint(1, 1))) / 2**0.5
