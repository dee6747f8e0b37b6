"""Choosing a class, or naming a new one, by typing."""

from __future__ import annotations

from qgis.PyQt.QtCore import QEvent, QObject, QPoint, Qt, pyqtSignal
from qgis.PyQt.QtGui import QHideEvent
from qgis.PyQt.QtWidgets import QApplication, QFrame, QLineEdit, QListWidget, QListWidgetItem, QVBoxLayout, QWidget

from aqe_plugin.aqe_contract.classes import class_key

_NAME = Qt.ItemDataRole.UserRole
_IS_NEW_ROUND = Qt.ItemDataRole.UserRole + 1


class ClassPicker(QFrame):
    chosen = pyqtSignal(str)
    round_named = pyqtSignal(str)  # before `chosen`, for a new class that is to be round
    closed = pyqtSignal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, Qt.WindowType.Popup)
        self.setFrameShape(QFrame.Shape.StyledPanel)
        self._classes: list[str] = []
        self.text = QLineEdit(placeholderText="Type a class, or a new name")
        self.matches = QListWidget(focusPolicy=Qt.FocusPolicy.NoFocus)
        column = QVBoxLayout(self)
        column.setContentsMargins(4, 4, 4, 4)
        column.addWidget(self.text)
        column.addWidget(self.matches)
        self.resize(240, 260)
        self.text.installEventFilter(self)
        self.text.textChanged.connect(self._list_matches)
        self.text.returnPressed.connect(lambda: self._choose(self.matches.currentItem()))
        self.matches.itemClicked.connect(self._choose)

    def ask(self, classes: list[str], current: str | None, near: QPoint) -> None:
        self._classes = classes
        self.text.clear()
        self._list_matches("")
        self.matches.setCurrentRow(classes.index(current) if current in classes else 0)
        screen = (QApplication.screenAt(near) or self.screen()).availableGeometry()
        self.move(min(near.x(), screen.right() - self.width()), min(near.y(), screen.bottom() - self.height()))
        self.show()
        self.text.setFocus()

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.KeyPress and event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down):
            QApplication.sendEvent(self.matches, event)
            return True
        return False

    def hideEvent(self, _: QHideEvent) -> None:
        self.closed.emit()

    def _list_matches(self, text: str) -> None:
        name = " ".join(text.split())
        typed = class_key(name)
        matches = [known for known in self._classes if typed in class_key(known)]
        matches.sort(key=lambda known: (class_key(known) != typed, not class_key(known).startswith(typed)))
        entries = [(known, known, False) for known in matches]
        if name and typed not in map(class_key, matches):
            entries += [(f"New class: {name}", name, False), (f"New round class: {name}", name, True)]
        self.matches.clear()
        for label, value, is_new_round in entries:
            item = QListWidgetItem(label, self.matches)
            item.setData(_NAME, value)
            item.setData(_IS_NEW_ROUND, is_new_round)
        self.matches.setCurrentRow(0)

    def _choose(self, item: QListWidgetItem | None) -> None:
        if item is not None:
            name = item.data(_NAME)
            if item.data(_IS_NEW_ROUND):
                self.round_named.emit(name)
            self.chosen.emit(name)
            self.hide()
