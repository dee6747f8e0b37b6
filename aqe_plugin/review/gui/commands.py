"""What the analyst can do to boxes in any tab, as actions with their keys."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qgis.core import QgsApplication
from qgis.gui import QgsMapCanvas
from qgis.PyQt.QtGui import QCursor
from qgis.PyQt.QtWidgets import QAction, QWidget

from aqe_plugin.review.core import roundness
from aqe_plugin.review.core.ground import Box
from aqe_plugin.review.core.sketches import completed
from aqe_plugin.review.gui.box_tool import BoxTool
from aqe_plugin.review.gui.class_picker import ClassPicker
from aqe_plugin.review.gui.keys import Bindings
from aqe_plugin.review.gui.map_view import MapView
from aqe_plugin.review.gui.panel import Panel
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Edit

LEGEND = (
    ("A", "accept"),
    ("X", "reject"),
    ("Q E", "turn 1° (Shift 5°)"),
    ("R", "90°"),
    ("H", "front"),
    ("C", "class"),
    ("S", "similar"),
    ("F", "find more"),
    ("N", "new box"),
    ("Ctrl+Z", "undo"),
    ("+ −", "zoom"),
    ("B", "brighten"),
    ("1 2 3", "tabs"),
)
DRAWING_LEGEND = (
    ("Drag", "along the object"),
    ("Shift+click", "copy a like box"),
    ("Click", "both ends of one side, then the opposite side"),
    ("Esc", "start the box again"),
    ("N", "stop drawing"),
    ("F", "find more like these"),
    ("C", "class"),
    ("O", "round class"),
    ("Ctrl+Z", "undo"),
    ("+ −", "zoom"),
    ("B", "brighten"),
)


class Commands:
    def __init__(
        self, session: Session, canvas: QgsMapCanvas, view: MapView, panel: Callable[[], Panel], parent: QWidget
    ) -> None:
        self._session = session
        self._canvas = canvas
        self._view = view
        self._panel = panel
        self._parent = parent
        selection = session.selection
        review = session.review
        self.tool = BoxTool(session, canvas, view)
        self.picker = ClassPicker(parent)
        # The first new box asks for its class, and those after it take the same until drawing stops.
        self._drawing_class: str | None = None
        self._last_chosen: str | None = None
        self._unnamed: Box | None = None
        self.bindings: Bindings = {
            "Shift+Q": partial(selection.turn, -5),
            "Shift+E": partial(selection.turn, 5),
            "Shift+H": partial(selection.turn_front, 90),
            "+": partial(view.zoom, 1 / 1.5),
            "=": partial(view.zoom, 1 / 1.5),
            "-": partial(view.zoom, 1.5),
            "Esc": self.tool.cancel,
        }
        self.accept = self._add(
            "Accept", "mIconSuccess", partial(self._decide, lambda: panel().accept()), "A", "Return", "Enter"
        )
        self.reject = self._add(
            "Reject", "mIconDelete", partial(self._decide, selection.reject), "X", "Del", "Backspace"
        )
        self.turn_left = self._add("Turn left by 1°", "", partial(selection.turn, -1), "Q")
        self.turn_right = self._add("Turn right by 1°", "", partial(selection.turn, 1), "E")
        self.quarter_turn = self._add("Quarter turn", "", partial(selection.turn, 90), "R")
        self.turn_front = self._add(
            "Give the box a front, or turn that round; with Shift, by a quarter",
            "",
            partial(selection.turn_front, 180),
            "H",
        )
        self.similar = self._add("Show similar boxes", "search", session.show_similar, "S")
        self.find_more = self._add("Find more like these", "mActionDuplicateFeature", self._find_more, "F")
        self.round = self._add("This class is round", "mActionCircleCenterPoint", self._toggle_round, "O")
        self.choose_class = self._add("Class", "", self._ask_class, "C")
        self.edit = self._add("Select, move, turn and resize boxes", "mActionMoveFeature", self._edit, "V")
        self.draw = self._add("Draw new boxes", "mActionRectangle3PointsDistance", self._draw, "N")
        self.model_view = self._add(
            "Show the imagery as the model saw it, or as before",
            "mActionIncreaseBrightness",
            self._toggle_model_view,
            "B",
        )
        self.undo = self._add("Undo", "mActionUndo", partial(self._replay, review.undo), "Ctrl+Z")
        self.redo = self._add("Redo", "mActionRedo", partial(self._replay, review.redo), "Ctrl+Shift+Z", "Ctrl+Y")
        self.turns = {self.turn_left: "↺", self.turn_right: "↻", self.quarter_turn: "90°", self.turn_front: "⇅"}
        for action, text in self.turns.items():
            action.setText(text)
        for action in (self.edit, self.draw, self.round):
            action.setCheckable(True)

        self.tool.drawn.connect(self._name_box)
        self.tool.sketched.connect(lambda sketch: session.attempt(self._preview, sketch))
        self.picker.round_named.connect(lambda name: session.attempt(roundness.declare, review, name, True))
        self.picker.chosen.connect(lambda name: session.attempt(self._give_class, name))
        self.picker.closed.connect(self._drop_unnamed)
        tool_signals = (self.tool.activated, self.tool.deactivated, self.tool.drawing_changed)
        for signal in (selection.changed, review.changed, review.reloaded, session.queue.counted, *tool_signals):
            signal.connect(self._show_state)
        self._show_state()

    def take_map(self) -> None:
        if not self.tool.isActive():
            self._canvas.setMapTool(self.tool)
            self._show_state()

    def _add(self, text: str, icon: str, run: Callable[[], Any], *keys: str) -> QAction:
        action = QAction(text, self._parent)
        if icon:
            action.setIcon(QgsApplication.getThemeIcon(f"/{icon}.svg"))
        action.setToolTip(f"{text} ({keys[0]})")
        action.triggered.connect(lambda: self._session.attempt(run))
        self.bindings.update(dict.fromkeys(keys, action.trigger))
        return action

    def _decide(self, decide: Callable[[], None]) -> None:
        """With nothing in hand there is nothing to decide on, so the key brings up the first box."""
        in_hand = self._session.selection.detections
        if in_hand:
            decide()
        self._panel().move_on(in_hand[-1] if in_hand else None)

    def _replay(self, replay: Callable[[], list[Edit]]) -> None:
        if edits := replay():
            self._panel().return_to(edits)

    def _toggle_model_view(self) -> None:
        self._session.rasters.toggle_model_view(self._session.rasters.run_at(self._view.centre()))

    def _find_more(self) -> None:
        self._session.find_more(self._class_at_work())
        self.tool.set_drawing(False)

    def _toggle_round(self) -> None:
        review = self._session.review
        # The button has been toggled by the click, whatever comes of it.
        self._show_state()
        if name := self._class_at_work():
            roundness.declare(review, name, not review.is_round(name))

    def _edit(self) -> None:
        self.take_map()
        self.tool.set_drawing(False)

    def _draw(self) -> None:
        self.take_map()
        self._drawing_class = None
        self._session.selection.clear()
        self.tool.set_drawing(not self.tool.drawing)

    def _name_box(self, box: Box) -> None:
        self._unnamed = box
        if self._drawing_class is None:
            self._preview(box)
            self.picker.ask(self._session.classes(), self._last_chosen, QCursor.pos())
        else:
            self._session.attempt(self._give_class, self._drawing_class)
            self._drop_unnamed()

    def _preview(self, sketch: Box) -> None:
        if sketch.length:
            self._view.preview(completed(self._session.index, sketch, self._drawing_class), with_handles=False)

    def _drop_unnamed(self) -> None:
        self._unnamed = None
        self._view.redraw()

    def _ask_class(self) -> None:
        corner = self._parent.mapToGlobal(self._parent.rect().center())
        self.picker.ask(self._session.classes(), self._class_in_hand(), corner)

    def _give_class(self, name: str) -> None:
        self._drawing_class = name
        self._last_chosen = name
        if box := self._unnamed:
            box = completed(self._session.index, box, name)
            self._session.selection.add(box, name, self._session.rasters.run_at(box.centre))
        else:
            self._session.selection.reclassify(name)
        self._show_state()

    def _class_in_hand(self) -> str | None:
        selected = self._session.selection.single
        if selected:
            return selected.class_name
        return self._drawing_class if self.tool.drawing else None

    def _class_at_work(self) -> str | None:
        """Return the class of the last box in hand, or else the one being drawn, or else the queue's."""
        in_hand = self._session.selection.detections
        return (in_hand[-1].class_name if in_hand else self._class_in_hand()) or self._session.queue.filter.class_name

    def _show_state(self) -> None:
        review = self._session.review
        in_hand = bool(self._session.selection.detections)
        self.accept.setText("Accept" if in_hand else "Start")
        for action in (self.reject, self.similar, *self.turns):
            action.setEnabled(in_hand)
        self.choose_class.setEnabled(in_hand or self.tool.drawing)
        # A lone ampersand would turn the next letter into a shortcut.
        self.choose_class.setIconText((self._class_in_hand() or "Class").replace("&", "&&"))
        for action, verb, changes in ((self.undo, "Undo", review.done), (self.redo, "Redo", review.undone)):
            action.setEnabled(bool(changes))
            action.setToolTip(f"{verb} {changes[-1].label}" if changes else verb)
        self.round.setEnabled(self._class_at_work() is not None)
        self.round.setChecked(review.is_round(self._class_at_work()))
        self.edit.setChecked(self.tool.isActive() and not self.tool.drawing)
        self.draw.setChecked(self.tool.drawing)
