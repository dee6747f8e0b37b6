"""How far the review has come, and how many bad angles are likely to be left."""

from __future__ import annotations

from qgis.PyQt.QtWidgets import QLabel, QProgressBar, QSizePolicy, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.audit import USUAL_CELLS
from aqe_plugin.aqe_contract.schema import UNREVIEWED
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.sweep import Sweep


class Progress(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedHeight(6)
        self.count = QLabel()
        self.estimate = QLabel()
        self.estimate.setToolTip(
            "Unreviewed boxes expected to be over 10° off, from the model's calibration on imagery like that which "
            "trained it. False boxes and missed objects are not counted."
        )
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(2)
        column.addWidget(self.bar)
        for label in (self.count, self.estimate):
            label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            column.addWidget(label)

    def show_queue(self, queue: Queue) -> None:
        tally = queue.tally
        name = queue.filter.class_name
        if tally is None or queue.loading:
            self._show(0, 1, "Listing the boxes…" if queue.loading else "", "")
            return
        total = tally.count(name, None, queue.cut_deg)
        waiting = tally.count(name, UNREVIEWED, queue.cut_deg)
        below = tally.count(name, UNREVIEWED, 0) - waiting
        text = f"{total - waiting:,} of {total:,} reviewed" + (f"; {below:,} surer ones left out" if below else "")
        errors = tally.errors_left(name, 0)
        queued = tally.errors_left(name, queue.cut_deg)
        estimate = f"Likely wrong angles: {errors:,.0f}" + (f" ({queued:,.0f} in the queue)" if below else "")
        if not tally.count(name, None, 0):
            text = "No boxes here yet."
            estimate = "Press N, and draw one in three clicks."
        elif total and not waiting:
            estimate = f"Done. Press {'[ for more, or ' if below else ''}3 to sweep for misses."
        elif not errors:
            estimate = ""
        self._show(total - waiting, total, text, estimate)

    def show_sweep(self, sweep: Sweep) -> None:
        if sweep.audit:
            done = sweep.checked_in_a_row
            goal = min(USUAL_CELLS, len(sweep.cells))
            if goal <= done < len(sweep.cells):
                self._show(goal, goal, f"Cells checked: {done}", "Finish, or go on for a narrower range.")
            else:
                self._show(done, max(goal, done), f"Cells checked: {done} of {max(goal, done)}", "")
            return
        done = len(sweep.checked)
        total = len(sweep.cells)
        self._show(done, total, f"Cells checked: {done:,} of {total:,}" if total else "", "")

    def _show(self, done: int, total: int, count: str, estimate: str) -> None:
        self.bar.setMaximum(max(total, 1))
        self.bar.setValue(done)
        self.count.setText(count)
        self.estimate.setText(estimate)
