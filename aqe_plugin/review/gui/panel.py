"""What the three ways of going through boxes have in common."""

from __future__ import annotations

from qgis.PyQt.QtWidgets import QVBoxLayout, QWidget

from aqe_plugin.review.core.records import Detection
from aqe_plugin.review.core.tables import Edit
from aqe_plugin.review.gui.keys import Bindings
from aqe_plugin.review.session import Session


class Panel(QWidget):
    """One tab. `legend` lists its own keys, which are in `bindings`, as (keys, what they do)."""

    legend: tuple[tuple[str, str], ...] = ()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.bindings: Bindings = {}
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(0, 4, 0, 0)
        self.column.setSpacing(4)

    def move_on(self, decided: Detection | None) -> None:
        """Bring up what follows the box that was just decided, or the first one if none was in hand."""
        raise NotImplementedError

    def return_to(self, edits: list[Edit]) -> None:
        """Bring back into view what was just undone or redone."""
        raise NotImplementedError
