"""The window in which changes are decided: the same spot on both dates, and one key for each answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from qgis.core import QgsGeometry, QgsRasterLayer, QgsVectorLayer, QgsWkbTypes
from qgis.gui import QgsMapCanvas, QgsRubberBand
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QDialog, QGridLayout, QPushButton, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.changes import CHANGE_COLOURS, GONE, MOVED, NEW, STAYED
from aqe_plugin.aqe_contract.schema import REJECTED, UNREVIEWED
from aqe_plugin.change.comparison import Comparison, change_if_any
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.dates import date_of
from aqe_plugin.review.core.review import Review
from aqe_plugin.review.gui.keys import Bindings, Keys
from aqe_plugin.review.rasters import RunRasters
from aqe_plugin.review.store.geopackage import from_blob
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.style import style_raster
from aqe_plugin.widgets import RED, Text, banner, button, row

# A chip is this many box lengths across.
CHIP_LENGTHS = 4
_ANSWERS = {GONE: "Gone", NEW: "New", MOVED: "Moved"}


class Chip(QgsMapCanvas):
    """One date's imagery round a box, as the model saw it. The wheel zooms it."""

    def __init__(self, review: Review, shown_in: Review) -> None:
        super().__init__()
        self._review = review
        self._ground = shown_in.ground
        self._rasters = RunRasters(review)
        self._copies: dict[str, QgsRasterLayer] = {}
        self.setDestinationCrs(self._ground.crs)
        self.setCanvasColor(QColor("#303030"))
        self.enableAntiAliasing(True)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setMinimumSize(200, 200)
        self.outline = QgsRubberBand(self, QgsWkbTypes.GeometryType.PolygonGeometry)
        self.outline.setFillColor(QColor(0, 0, 0, 0))
        self.outline.setSecondaryStrokeColor(QColor(0, 0, 0, 130))

    def show_spot(self, spot: QgsGeometry, run: int, colour: str, has_box: bool) -> None:
        """Where this date has no box, a dotted line marks the place of the other's."""
        box = self._ground.box(spot).lengthwise()
        self.setExtent(self._ground.frame(box).square(CHIP_LENGTHS * box.length))
        self.outline.setToGeometry(spot, None)
        self.outline.setStrokeColor(QColor(colour))
        self.outline.setWidth(2 if has_box else 1)
        self.outline.setLineStyle(Qt.PenStyle.SolidLine if has_box else Qt.PenStyle.DotLine)
        self.setLayers([])
        self.setLayers([self._raster(run)] if run in self._review.runs else [])
        self.refresh()

    def clear(self) -> None:
        self.stopRendering()
        self.outline.reset(QgsWkbTypes.GeometryType.PolygonGeometry)
        self.setLayers([])
        self.refresh()

    def _raster(self, number: int) -> QgsRasterLayer:
        run = self._review.runs[number]
        if run.source not in self._copies:
            copy = self._rasters.require(run).clone()
            copy.setScaleBasedVisibility(False)
            style_raster(copy, run)
            self._copies[run.source] = copy
        return self._copies[run.source]


class ChangeDialog(QDialog):
    def __init__(self, comparison: Comparison, layer: QgsVectorLayer, parent: QWidget) -> None:
        super().__init__(parent)
        self.comparison = comparison
        self._layer = layer
        self._is_in_view = False
        self.setWindowTitle(layer.name())
        self.resize(800, 520)
        self.verdict = Text(bold=True)
        self.progress = Text()
        self.progress.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.error = banner(RED)
        self.before = Chip(comparison.before, comparison.after)
        self.after = Chip(comparison.after, comparison.after)
        self._bindings: Bindings = {}
        self.confirm_button = self._button("", "A", partial(self._decide, comparison.confirm))
        self._answers = [
            self.confirm_button,
            self._button("No change (N)", "N", partial(self._decide, partial(comparison.decide, STAYED))),
            self._button("Not an object (X)", "X", partial(self._decide, partial(comparison.decide, REJECTED))),
        ]
        moves = [
            self._button("Undo", "Ctrl+Z", comparison.undo, "/mActionUndo.svg"),
            self._button("Back", "Left", partial(comparison.step, -1), "/mActionArrowLeft.svg"),
            self._button("Skip", "Right", partial(comparison.step, 1), "/mActionArrowRight.svg"),
        ]

        chips = QGridLayout()
        sides = (("Before", comparison.before, self.before), ("After", comparison.after, self.after))
        for column, (title, review, chip) in enumerate(sides):
            chips.addWidget(Text(f"{title}: {date_of(review.runs) or review.path.stem}"), 0, column)
            chips.addWidget(chip, 1, column)
            chips.setColumnStretch(column, 1)
        chips.setRowStretch(1, 1)
        heading = row(self.verdict, self.progress)
        heading.layout().setStretch(0, 2)
        heading.layout().setStretch(1, 1)
        layout = QVBoxLayout(self)
        layout.addWidget(heading)
        layout.addLayout(chips, 1)
        layout.addWidget(self.error)
        layout.addWidget(row(*self._answers, *moves))
        self.installEventFilter(Keys(lambda: self._bindings, self._attempt, self))
        layer.willBeDeleted.connect(self.close)
        self.finished.connect(self._let_go)
        self._attempt(lambda: None)

    def _button(self, text: str, key: str, action: Callable[[], None], icon: str = "") -> QPushButton:
        self._bindings[key] = action
        widget = button(text, partial(self._attempt, action), icon)
        widget.setToolTip(key)
        widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        return widget

    def _decide(self, decide: Callable[[], None]) -> None:
        if self._layer.isModified():
            raise Refusal("The changes have unsaved edits from QGIS's own tools. Save or discard those first.")
        if self._is_in_view:
            decide()

    def _attempt(self, action: Callable[[], None]) -> bool:
        self.error.say("")
        try:
            action()
            self._show(self.comparison.current)
        except Refusal as refusal:
            self.error.say(str(refusal))
            return False
        self._layer.reload()
        self._layer.triggerRepaint()
        return True

    def _show(self, change: Row | None) -> None:
        total = len(self.comparison.fids)
        self.progress.say(f"{len(self.comparison.decided):,} of {total:,} decided")
        self._is_in_view = False
        for answer in self._answers:
            answer.setEnabled(change is not None)
        self.confirm_button.setText(f"{_ANSWERS[change_if_any(change)] if change else 'Changed'} (A)")
        if change is None:
            is_done = len(self.comparison.decided) == total
            self.verdict.say("Nothing is left to decide." if is_done else "Go back for those that you skipped.")
            self._let_go()
            return
        self.verdict.say(_describe(change))
        spot = from_blob(change["geom"])
        colour = CHANGE_COLOURS.get(change["change"], CHANGE_COLOURS[STAYED])
        self.after.show_spot(spot, change["after_run"], colour, change["after_fid"] is not None)
        spot.translate(-change["shift_x"], -change["shift_y"])
        self.before.show_spot(spot, change["before_run"], colour, change["after_fid"] is None)
        self._is_in_view = True

    def _let_go(self) -> None:
        self.before.clear()
        self.after.clear()


def _describe(change: Row) -> str:
    if change["status"] == UNREVIEWED:
        return f"{change['class']}: {change['change']}? ({change['reason']})"
    return f"{change['class']}: you decided “{'not an object' if change['status'] == REJECTED else change['change']}”"
