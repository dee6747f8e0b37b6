"""The part of the Results page that sets how the open review looks on the map."""

from __future__ import annotations

from qgis.gui import QgisInterface
from qgis.PyQt.QtWidgets import QCheckBox, QComboBox, QWidget

from aqe_plugin.engine_client.client import EngineClient
from aqe_plugin.review.page import ReviewPage
from aqe_plugin.review.style import ANGLE, CLASS, CONFIDENCE, MapStyle
from aqe_plugin.widgets import Form, narrow, row

_COLOURINGS = {ANGLE: "Angle quality", CLASS: "Class", CONFIDENCE: "Confidence"}


class MapSection(QWidget):
    def __init__(self, iface: QgisInterface, engine: EngineClient, page: ReviewPage) -> None:
        super().__init__()
        self._page = page
        self.colouring = QComboBox()
        for colouring, title in _COLOURINGS.items():
            self.colouring.addItem(title, colouring)
        narrow(self.colouring)
        self.presentation = QCheckBox("Presentation")
        self.presentation.setToolTip("Bolder lines, and no rejected boxes, candidates, checked areas or labels")
        Form(self).add(row(self.colouring, self.presentation), "Colour by")
        self.colouring.activated.connect(self._restyle)
        self.presentation.clicked.connect(self._present)
        page.review_changed.connect(self._follow_review)
        self._follow_review()

    def _follow_review(self) -> None:
        workbench = self._page.workbench
        self.setEnabled(workbench is not None)
        style = MapStyle.of(workbench.session.layers.detections) if workbench else MapStyle()
        self.colouring.setCurrentIndex(self.colouring.findData(style.colouring))
        self.presentation.setChecked(style.is_presentation)

    def _present(self, is_wanted: bool) -> None:
        if is_wanted:
            self.colouring.setCurrentIndex(self.colouring.findData(CLASS))
        self._restyle()

    def _restyle(self) -> None:
        if workbench := self._page.workbench:
            style = MapStyle(self.colouring.currentData(), self.presentation.isChecked())
            workbench.session.selection.clear()
            workbench.session.attempt(workbench.session.layers.restyle, style)
