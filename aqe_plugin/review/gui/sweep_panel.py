"""The Sweep tab: an area cell by cell, to find what the model missed; or the cells of an audit."""

from __future__ import annotations

from functools import partial

from qgis.gui import QgisInterface, QgsCheckableComboBox
from qgis.PyQt.QtCore import Qt, pyqtSignal
from qgis.PyQt.QtWidgets import QFormLayout, QHBoxLayout, QLabel, QPushButton, QSizePolicy, QSpinBox, QWidget

from aqe_plugin.aqe_contract.audit import CELL_PX, FEWEST_CELLS, Interval
from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS
from aqe_plugin.review.core.selection import boxes_of
from aqe_plugin.review.gui.chips import CloseUp
from aqe_plugin.review.gui.map_view import MapView
from aqe_plugin.review.gui.panel import AreaChoice, Panel
from aqe_plugin.review.session import Session
from aqe_plugin.review.store.records import Detection, Edit
from aqe_plugin.widgets import Text, refill

# A sweep for all of a model's classes does not list more than these.
MOST_NAMED = 4
INTRODUCTION = (
    "The model misses some objects. Go through an area cell by cell, add what is missing, and mark each cell as "
    "checked. Only checked ground teaches a model what is not an object."
)
FINISHED = "Every cell is checked, and ready for the Retrain page. More checked ground means fewer false boxes."


class SweepPanel(Panel):
    legend = (("Space", "cell is checked"), ("← →", "cell"), ("↑ ↓", "box"))
    audit_ended = pyqtSignal()

    def __init__(self, session: Session, iface: QgisInterface, view: MapView) -> None:
        super().__init__(session)
        self._sweep = session.sweep
        self._view = view
        review = session.review
        sweep = session.sweep
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.area = AreaChoice(iface, review.ground.crs, "Whole raster")
        self.classes = QgsCheckableComboBox()
        self.classes.setDefaultText("Classes searched for or drawn")
        self.cell_size = QSpinBox(minimum=5, maximum=100_000, singleStep=10)
        self.cell_size.setSuffix(" m" if review.ground.crs.isValid() else " px")
        self.cell_size.setValue(round(CELL_PX * review.pixel_size(review.latest_run) / 5) * 5)
        self._settings = QWidget()
        form = QFormLayout(self._settings)
        form.setContentsMargins(0, 0, 0, 0)
        for label, field in (("Area", self.area), ("Check for", self.classes), ("Cell size", self.cell_size)):
            field.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            form.addRow(label, field)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self.start = QPushButton()
        self.check = QPushButton("Cell is checked")
        self.check.setToolTip("Every object in the cell has its box: accept them, and go to the next cell (Space)")
        self.note = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, alignment=Qt.AlignmentFlag.AlignTop)
        self.afresh = QPushButton("Draw anew")
        self.afresh.setToolTip("Begin another audit, which gains from all that you have decided since this one began")
        self.margin = Text(bold=True)
        buttons = QHBoxLayout()
        for button in (self.start, self.afresh, self.check):
            button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            buttons.addWidget(button)
        self.column.addWidget(self._settings)
        self.column.addLayout(buttons)
        self.column.addWidget(self.margin)
        self.column.addWidget(self.note)
        self.column.addWidget(CloseUp(session), 1)

        self.start.clicked.connect(lambda: session.attempt(self._start_or_stop))
        self.afresh.clicked.connect(self._draw_anew)
        self.check.clicked.connect(lambda: session.attempt(sweep.check))
        sweep.counted.connect(lambda: session.attempt(self._show_state))
        session.queue.counted.connect(self._list_classes)
        self.bindings = {
            "Space": lambda: (self.start if sweep.cell is None else self.check).click(),
            "Left": partial(sweep.step, -1),
            "Right": partial(sweep.step, 1),
            "Up": partial(sweep.step_box, -1),
            "Down": partial(sweep.step_box, 1),
        }
        self._list_classes()
        self._show_state()

    def move_on(self, decided: Detection | None) -> None:
        if decided:
            self._sweep.move_on(decided)
        elif self._sweep.cell is None:
            self.start.click()
        else:
            self._sweep.step_box(1)

    def return_to(self, edits: list[Edit]) -> None:
        self._sweep.return_to(edits)
        if len(boxes := boxes_of(edits)) == 1:
            self.session.selection.select(boxes)

    def sweep_for(self, class_name: str) -> None:
        refill(self.classes, sorted({*self.session.classes(), class_name}, key=str.casefold))
        self.classes.deselectAllOptions()
        self.classes.setCheckedItems([class_name])
        self.session.sweep_round_boxes(class_name, self.cell_size.value())

    def _start_or_stop(self) -> None:
        if self._sweep.audit:
            self._sweep.stop()
            self.audit_ended.emit()
        elif self._sweep.cell is None:
            self._start()
        else:
            self._sweep.stop()

    def _draw_anew(self) -> None:
        if audit := self._sweep.audit:
            self._sweep.start_audit(audit.request._replace(afresh=True))

    def _start(self) -> None:
        classes = frozenset(self.classes.checkedItems()) or None
        self.session.sweep_area(self.area.area(), self._view.centre(), self.cell_size.value(), classes)
        self.setFocus()

    def _list_classes(self) -> None:
        if self.classes.count() != len(names := self.session.classes()):
            refill(self.classes, names)

    def _show_state(self) -> None:
        sweep = self._sweep
        self._settings.setVisible(sweep.position is None and not sweep.audit and not sweep.is_preparing)
        self.start.setEnabled(not sweep.is_preparing)
        self.check.setEnabled(sweep.position is not None)
        self.afresh.setVisible(sweep.audit is not None and sweep.position is not None)
        self.margin.say(self._describe_margins())
        if sweep.is_preparing:
            self.note.setText("Laying out the cells…")
        elif sweep.audit:
            self.start.setText("Finish")
            self.note.setText(self._describe_cell() or "Every cell of the audit is checked.")
        else:
            self.start.setText("Start sweep" if sweep.position is None else "Stop")
            self.note.setText(self._describe_cell() or (FINISHED if sweep.cells else INTRODUCTION))

    def _describe_margins(self) -> str:
        if self._sweep.audit is None:
            return ""
        done = self._sweep.checked_in_a_row
        intervals = self._sweep.audit.intervals(done)
        lines = [_describe_margin(name, interval) for name, interval in intervals.items() if interval]
        return (
            "\n".join(lines[:MOST_NAMED]) or f"The margin comes after cell {min(FEWEST_CELLS, len(self._sweep.cells))}."
        )

    def _describe_cell(self) -> str:
        sweep = self._sweep
        if sweep.plan is None or sweep.position is None:
            return ""
        state = " (checked)" if sweep.position in sweep.checked else ""
        place = f"Cell {sweep.position + 1:,}" + (", drawn at random" if sweep.audit else f" of {len(sweep.cells):,}")
        task = f"Give every {self._describe_classes()} in it a box (N), reject false ones (X), then press Space."
        lines = [f"{place}{state}. {task}"]
        if candidates := len(sweep.undecided(CANDIDATES)):
            lines.append(f"Faint candidates: {candidates}. Accept those that are real.")
        if unreviewed := len(sweep.undecided(DETECTIONS)):
            lines.append(f"Unreviewed boxes: {unreviewed}. Space accepts them.")
        return "\n".join(lines)

    def _describe_classes(self) -> str:
        review = self.session.review
        names = sorted(self._sweep.classes, key=str.casefold)
        own = [name for name in names if not review.is_model_class(name)]
        if len(names) - len(own) == len(review.model_classes) > MOST_NAMED:
            return " and every ".join(["object of the model's classes", *(f"“{name}”" for name in own)])
        return ", ".join(f"“{name}”" for name in names) or "object"


def _describe_margin(class_name: str, interval: Interval) -> str:
    if interval.low == interval.high:
        return f"Exactly {interval.low:,} {class_name}"
    return f"About {interval.estimate:,.0f} {class_name}: {interval.low:,} to {interval.high:,}"
