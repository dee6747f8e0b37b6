"""The review's keys, which act only where the review has the focus."""

from __future__ import annotations

import string
import sys
from collections.abc import Callable
from typing import Any

from qgis.PyQt.QtCore import QEvent, QObject, Qt
from qgis.PyQt.QtGui import QKeyEvent, QKeySequence
from qgis.PyQt.QtWidgets import QAbstractSpinBox, QApplication, QComboBox

Bindings = dict[str, Callable[[], Any]]
# Holding one of these down would decide on boxes that nobody has seen.
_NO_REPEAT = {
    "A",
    "X",
    "Return",
    "Enter",
    "Del",
    "Backspace",
    "Space",
    "Shift+Space",
    "N",
    "C",
    "H",
    "Shift+H",
    "S",
    "F",
    "O",
}
_MODIFIERS = {
    "Ctrl+": Qt.KeyboardModifier.ControlModifier,
    "Alt+": Qt.KeyboardModifier.AltModifier,
    "Meta+": Qt.KeyboardModifier.MetaModifier,
    "Shift+": Qt.KeyboardModifier.ShiftModifier,
}
# What a US keyboard has on each key, by the key's number. X11 and Wayland count from 8.
_PC_KEYS = dict(enumerate("  1234567890-=  QWERTYUIOP[]  ASDFGHJKL     ZXCVBNM", 0 if sys.platform == "win32" else 8))
_MAC_KEYS = dict(enumerate("ASDFHGZXCV BQWERYT123465=97-80]OU[IP LJ K    NM"))


class Keys(QObject):
    """An event filter. A QShortcut would clash with any of QGIS's own on the same key, and then neither would act.

    Nor does a QShortcut find a Latin letter unless a Latin layout is installed as well.
    """

    def __init__(self, bindings: Callable[[], Bindings], attempt: Callable[..., bool], parent: QObject) -> None:
        super().__init__(parent)
        self._bindings = bindings
        self._attempt = attempt

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        if event.type() not in (QEvent.Type.ShortcutOverride, QEvent.Type.KeyPress):
            return False
        bindings = self._bindings()
        name = next((name for name in _names(event) if name in bindings), None)
        if name is None or isinstance(QApplication.focusWidget(), (QAbstractSpinBox, QComboBox)):
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress and not (event.isAutoRepeat() and name in _NO_REPEAT):
            self._attempt(bindings[name])
        return True


def _names(event: QKeyEvent) -> list[str]:
    """Return what the key types and then, unless that is a Latin letter, what its place holds on a US keyboard."""
    typed = QKeySequence(event.key()).toString()
    held = "".join(name for name, modifier in _MODIFIERS.items() if event.modifiers() & modifier)
    if len(typed) != 1 or typed in string.ascii_uppercase:
        return [held + typed]
    is_mac = sys.platform == "darwin"
    place = _MAC_KEYS.get(event.nativeVirtualKey(), "") if is_mac else _PC_KEYS.get(event.nativeScanCode(), "")
    # Some layouts need Shift, Option or AltGr for digits and signs. Windows reports AltGr as Ctrl+Alt.
    makes_sign = held in ("Shift+", "Alt+" if is_mac else "Ctrl+Alt+")
    return [typed if makes_sign else held + typed, held + place]
