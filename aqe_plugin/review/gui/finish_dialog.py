"""Finish the rest: what it would leave, shown before it is done."""

from __future__ import annotations

from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QDialog, QDialogButtonBox, QGridLayout, QLabel, QSpinBox, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.mistakes import EVEN_CHANCE
from aqe_plugin.review.core.finish import Finishing, Forecast
from aqe_plugin.review.session import Session
from aqe_plugin.widgets import Text, row
from aqe_plugin.wording import boxes

_LINES = ("Undecided boxes shown", "Likely false among them", "Likely real, but not shown", "Likely over 10° off")
_EXPLANATION = (
    "They stay unreviewed, marked as kept or dropped, and never count as your word in training or in an audit. "
    "Dropped boxes become candidates. Ctrl+Z takes it all back."
)


class FinishDialog(QDialog):
    def __init__(self, session: Session, finishing: Finishing, parent: QWidget) -> None:
        super().__init__(parent)
        self._session = session
        self._finishing = finishing
        self.setWindowTitle("Finish the rest")
        self.setMinimumWidth(420)
        self.least = QSpinBox(minimum=1, maximum=99, singleStep=5, suffix=" %", value=round(100 * EVEN_CHANCE))
        self.after = [QLabel(alignment=Qt.AlignmentFlag.AlignRight) for _ in _LINES]
        grid = QGridLayout()
        for place, heading in enumerate(("Now", "After"), 1):
            grid.addWidget(QLabel(f"<b>{heading}</b>", alignment=Qt.AlignmentFlag.AlignRight), 0, place)
        for line, (title, now, after) in enumerate(zip(_LINES, _figures(finishing.now()), self.after), 1):
            grid.addWidget(QLabel(title), line, 0)
            grid.addWidget(QLabel(now, alignment=Qt.AlignmentFlag.AlignRight), line, 1)
            grid.addWidget(after, line, 2)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.finish_button = buttons.addButton("Finish", QDialogButtonBox.ButtonRole.AcceptRole)
        self.finish_button.setDefault(True)
        self.finish_button.setEnabled(finishing.count > 0)

        column = QVBoxLayout(self)
        column.addWidget(Text(self._describe_scope()))
        column.addWidget(row(QLabel("Keep those with a confidence of at least"), self.least))
        column.addLayout(grid)
        column.addWidget(Text(" ".join([*self._caveats(), _EXPLANATION]), small=True))
        column.addWidget(buttons)
        buttons.accepted.connect(self._finish)
        buttons.rejected.connect(self.reject)
        self.least.valueChanged.connect(self._show_forecast)
        self._show_forecast()

    def _describe_scope(self) -> str:
        wanted = self._session.queue.filter
        scope = f" of “{wanted.class_name}”" if wanted.class_name else ""
        scope += " in the chosen area" if wanted.area_wkt else ""
        return f"Keep or drop, by their confidence, {boxes(self._finishing.count)}{scope} that you have not decided."

    def _caveats(self) -> list[str]:
        describer = self._session.describer
        caveats = []
        if spared := self._finishing.spared:
            caveats.append(f"Left for you, having a note of yours or a suggested class: {boxes(spared)} more.")
        if describer.problem or describer.busy:
            caveats.append("Some boxes have not yet learnt from your decisions.")
        return caveats

    def _show_forecast(self) -> None:
        for label, figure in zip(self.after, _figures(self._finishing.after(self.least.value() / 100))):
            label.setText(figure)

    def _finish(self) -> None:
        def finish(least_confidence: float) -> None:
            dropped, added = finishing.finish(least_confidence)
            session.succeeded.emit(f"Finished. Boxes dropped: {dropped:,}. Candidates kept: {added:,}.")

        # The dialog may be deleted while the work goes on.
        session = self._session
        finishing = self._finishing
        least_confidence = self.least.value() / 100
        self.accept()
        session.attempt(finish, least_confidence)


def _figures(forecast: Forecast) -> list[str]:
    return [f"{number:,.0f}" for number in (forecast.shown, *forecast.mistakes)]
