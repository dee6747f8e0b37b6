"""How far the review has come, and how many mistakes are likely to be left."""

from __future__ import annotations

import html

from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QGridLayout, QLabel, QProgressBar, QSizePolicy, QToolButton, QWidget

from aqe_plugin.aqe_contract.audit import USUAL_CELLS
from aqe_plugin.aqe_contract.schema import UNREVIEWED
from aqe_plugin.review.core.listing import ANGLE, SUGGESTED
from aqe_plugin.review.core.queue import Queue
from aqe_plugin.review.core.sweep import Sweep
from aqe_plugin.review.core.tally import Outlook, Tally
from aqe_plugin.review.describer import Describer
from aqe_plugin.review.finder import Finder
from aqe_plugin.wording import percent

# The links in a note.
SORT = "sort"
FIND = "find"
STOP = "stop"
SEARCH_ALL = "search all"

_ESTIMATE_TIP = (
    "The mistakes expected among the boxes that you have not decided, once each is kept or dropped by its confidence: "
    "false boxes, real objects among the dropped ones, and angles over 10° off. Objects that the model gave no "
    "candidate for are not counted; a sweep or an audit finds those."
)


class Progress(QWidget):
    """`note` may hold one of the links above."""

    def __init__(self) -> None:
        super().__init__()
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedHeight(6)
        self.count = QLabel()
        self.estimate = QLabel()
        self.note = QLabel(textFormat=Qt.TextFormat.RichText, focusPolicy=Qt.FocusPolicy.NoFocus)
        self.finish = QToolButton(text="Finish…", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.finish.setToolTip("Finish the rest: keep or drop each undecided box by its confidence")
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(2)
        grid.addWidget(self.bar, 0, 0)
        grid.addWidget(self.count, 1, 0)
        grid.addWidget(self.finish, 0, 1, 2, 1)
        grid.addWidget(self.estimate, 2, 0, 1, 2)
        grid.addWidget(self.note, 3, 0, 1, 2)
        for label in (self.count, self.estimate, self.note):
            label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        # A note that comes and goes must not change how many chips make a page.
        self.note.setFixedHeight(self.fontMetrics().height())

    def show_queue(self, queue: Queue, describer: Describer, finder: Finder) -> None:
        self._offer_finishing(True)
        self.note.setText(_finding_note(finder))
        self.note.setToolTip(html.escape(describer.problem))
        tally = queue.tally
        if tally is None:
            self.finish.setEnabled(False)
            self._show(0, 1, "Listing the boxes…" if queue.loading else "", "")
            return
        outlook = tally.outlook(queue.filter.class_name)
        self.finish.setEnabled(bool(outlook.waiting or outlook.is_finished))
        if not (outlook.decided or self.finish.isEnabled()):
            self._show(0, 1, "No boxes here yet.", "Press N, and draw one.")
            return
        false, missed, turned = outlook.mistakes
        estimate = f"{'Finishing leaves' if outlook.waiting else 'Likely left:'} {false:,.0f} false, "
        estimate += f"{missed:,.0f} missed, {turned:,.0f} turned"
        self._show(*_how_far(queue, tally, outlook), estimate)
        self.note.setText(_finding_note(finder) or _note(queue, outlook, describer))

    def show_sweep(self, sweep: Sweep) -> None:
        self._offer_finishing(False)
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

    def _offer_finishing(self, is_offered: bool) -> None:
        self.finish.setVisible(is_offered)
        self.note.setVisible(is_offered)
        self.estimate.setToolTip(_ESTIMATE_TIP if is_offered else "")

    def _show(self, done: int, total: int, count: str, estimate: str) -> None:
        self.bar.setMaximum(max(total, 1))
        self.bar.setValue(done)
        self.count.setText(count)
        self.estimate.setText(estimate)


def _how_far(queue: Queue, tally: Tally, outlook: Outlook) -> tuple[int, int, str]:
    """Return how much is done, of how much, and the same in words."""
    if queue.filter.order == ANGLE:
        total = tally.count(queue.filter.class_name, None, queue.cut_deg)
        done = total - tally.count(queue.filter.class_name, UNREVIEWED, queue.cut_deg)
        return done, total, f"{done:,} of these {total:,} reviewed"
    if not outlook.waiting:
        return 1, 1, f"{outlook.decided:,} decided" + (", the rest finished" if outlook.is_finished else "")
    text = f"{outlook.decided:,} decided, {outlook.worth_a_look:,} worth a look"
    return outlook.decided, outlook.decided + outlook.worth_a_look, text


def _finding_note(finder: Finder) -> str:
    if finder.progress is not None:
        how_far = f"Finding more: {finder.progress:.0%}" if finder.progress else "Learning from your boxes…"
        return f'{how_far} <a href="{STOP}">Stop</a>'
    if finder.is_on_show and finder.coverage is not None and finder.coverage < 1:
        return f'Searched {percent(finder.coverage)} of the ground. <a href="{SEARCH_ALL}">Search it all</a>'
    return ""


def _note(queue: Queue, outlook: Outlook, describer: Describer) -> str:
    if outlook.suggested and queue.filter.order != SUGGESTED:
        return f'{outlook.suggested:,} may be of another class. <a href="{SORT}">Sort them</a>'
    if not outlook.waiting:
        return f'Done. For misses, <a href="{FIND}">find more</a> or sweep (3).'
    if describer.problem:
        return f"Not learning. {html.escape(describer.problem)}"
    if describer.share is not None:
        return f"Looking at the boxes, to learn: {describer.share:.0%}"
    if outlook.suggested:
        return "Accepting gives a box the class offered."
    return "" if outlook.worth_a_look else "More review would mend little: finish."
