"""The few plain widgets that the pages are made of."""

from __future__ import annotations

from collections.abc import Callable

from qgis.core import QgsApplication
from qgis.gui import QgsCheckableComboBox
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import (
    QComboBox,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QMessageBox,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QWidget,
)

RED = "220, 50, 47"
AMBER = "230, 159, 0"


class Text(QLabel):
    """Wrapped text that takes no room while empty. Names and paths in it are never read as markup."""

    def __init__(self, text: str = "", small: bool = False, bold: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        # Else a long path would widen the panel.
        self.setMinimumWidth(1)
        font = self.font()
        font.setBold(bold)
        font.setPointSizeF(font.pointSizeF() * (0.9 if small else 1))
        self.setFont(font)
        self.setText(text)
        if not text:
            self.hide()

    def say(self, text: str) -> None:
        self.setText(text)
        self.setVisible(bool(text))


def banner(rgb: str) -> Text:
    """Tinted rather than coloured, so that the theme's own text stays readable on it."""
    text = Text()
    text.setStyleSheet(f"QLabel {{ background: rgba({rgb}, 45); border-left: 3px solid rgb({rgb}); padding: 5px; }}")
    return text


def button(text: str, action: Callable[[], object], icon: str = "") -> QPushButton:
    widget = QPushButton(text)
    widget.setAutoDefault(False)
    if icon:
        widget.setIcon(QgsApplication.getThemeIcon(icon))
    widget.clicked.connect(lambda: action())
    return widget


def row(*widgets: QWidget) -> QWidget:
    box = QWidget()
    layout = QHBoxLayout(box)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return box


class Form(QGridLayout):
    """Labelled fields. Unlike Qt 5's QFormLayout, it leaves no gap where a row is hidden."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setContentsMargins(0, 0, 0, 0)
        self.setColumnStretch(1, 1)
        self._labels: dict[QWidget, QLabel] = {}

    def add(self, field: QWidget, title: str = "") -> None:
        line = self.rowCount()
        if title:
            label = QLabel(title)
            self._labels[field] = label
            label.setBuddy(field)
            self.addWidget(label, line, 0)
            self.addWidget(field, line, 1)
        else:
            self.addWidget(field, line, 0, 1, 2)

    def show_row(self, field: QWidget, visible: bool) -> None:
        field.setVisible(visible)
        self._labels[field].setVisible(visible)


def narrow(*combos: QComboBox) -> None:
    """Keep a long name in a list from widening the panel."""
    for combo in combos:
        combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        combo.setMinimumContentsLength(8)
        combo.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)


def refill(combo: QgsCheckableComboBox, names: list[str]) -> None:
    """Replace the entries, keeping the ticks of those that stay."""
    checked = combo.checkedItems()
    combo.clear()
    combo.addItems(names)
    combo.setCheckedItems(checked)


def confirm(parent: QWidget, question: str) -> bool:
    yes = QMessageBox.StandardButton.Yes
    no = QMessageBox.StandardButton.No
    return QMessageBox.question(parent, "AQE Detector", question, yes | no, no) == yes


def scrolling(page: QWidget) -> QScrollArea:
    area = QScrollArea()
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidgetResizable(True)
    area.setWidget(page)
    return area
