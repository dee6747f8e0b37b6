"""The review's keys, which act only where the review has the focus."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qgis.PyQt.QtCore import QEvent, QObject, Qt
from qgis.PyQt.QtGui import QKeyEvent, QKeySequence
from qgis.PyQt.QtWidgets import QAbstractSpinBox, QApplication, QComboBox

Bindings = dict[str, Callable[[], Any]]
# Holding one of these down would decide on boxes that nobody has seen.
_NO_REPEAT = {"A", "X", "Return", "Enter", "Del", "Backspace", "Space", "Shift+Space", "N", "C"}
_MODIFIERS = {
    "Ctrl+": Qt.KeyboardModifier.ControlModifier,
    "Alt+": Qt.KeyboardModifier.AltModifier,
    "Shift+": Qt.KeyboardModifier.ShiftModifier,
}


class Keys(QObject):
    """An event filter. A QShortcut would clash with any of QGIS's own on the same key, and then neither would act."""

    def __init__(self, bindings: Callable[[], Bindings], attempt: Callable[..., bool], parent: QObject) -> None:
        super().__init__(parent)
        self._bindings, self._attempt = bindings, attempt

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() not in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        name = _name(event)
        action = self._bindings().get(name)
        if action is None or isinstance(QApplication.focusWidget(), (QAbstractSpinBox, QComboBox)):
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress and not (event.isAutoRepeat() and name in _NO_REPEAT):
            self._attempt(action)
        return True


def _name(event: QKeyEvent) -> str:
    key = QKeySequence(event.key()).toString()
    held = [name for name, modifier in _MODIFIERS.items() if event.modifiers() & modifier]
    # Some keyboards need Shift for digits and signs.
    is_sign = len(key) == 1 and not key.isalpha()
    return "".join(name for name in held if not (is_sign and name == "Shift+")) + key
