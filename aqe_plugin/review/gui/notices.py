"""What the review tells the analyst outside its panel: messages, and the wait for a long change."""

from __future__ import annotations

import html
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Event
from typing import TypeVar

from qgis.core import Qgis
from qgis.gui import QgsMapCanvas, QgsMessageBar
from qgis.PyQt import sip
from qgis.PyQt.QtCore import QObject, Qt, QTimer
from qgis.PyQt.QtWidgets import QProgressDialog, QPushButton

from aqe_plugin.errors import Refusal
from aqe_plugin.widgets import button

MESSAGE_SECONDS = 12
# A change that is over in this time shows no dialog.
UNNOTICED_S = 0.1
_OFFER = "aqeDetectorOffer"

Result = TypeVar("Result")


class Messages(QObject):
    """Shows each message once, as plain text."""

    def __init__(self, bar: QgsMessageBar, parent: QObject) -> None:
        super().__init__(parent)
        self._bar = bar

    def warn(self, message: str) -> None:
        self._push(message, Qgis.MessageLevel.Warning)

    def report_success(self, message: str) -> None:
        self._push(message, Qgis.MessageLevel.Success)

    def offer(self, message: str, remedy: str, action: Callable[[], object]) -> None:
        """Warn with a button, until that is clicked or the offer is withdrawn."""
        if not self._is_shown(message):
            item = self._bar.createMessage("AQE Detector", html.escape(message, quote=False))
            item.setObjectName(_OFFER)
            # Queued, as the action may withdraw the offer, and with it the button.
            item.layout().addWidget(button(remedy, lambda: QTimer.singleShot(0, action)))
            self._bar.pushWidget(item, Qgis.MessageLevel.Warning, 0)

    def withdraw_offers(self) -> None:
        for item in self._bar.items():
            if item.objectName() == _OFFER:
                self._bar.popWidget(item)

    def attempt(self, action: Callable[..., object], *arguments: object) -> bool:
        """Do something that the analyst asked for, and say why if it cannot be done."""
        try:
            action(*arguments)
        except Refusal as error:
            self.warn(str(error))
            return False
        return True

    def _push(self, message: str, level: Qgis.MessageLevel) -> None:
        if not self._is_shown(message):
            self._bar.pushMessage("AQE Detector", html.escape(message, quote=False), level, MESSAGE_SECONDS)

    def _is_shown(self, message: str) -> bool:
        return any(item.text() == html.escape(message, quote=False) for item in self._bar.items())


def wait_in_dialog(canvas: QgsMapCanvas, label: str, job: Callable[[Event], Result]) -> Result:
    """Run a change on another thread, with the window alive and the review held still."""
    stop = Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(job, stop)
        if wait([future], UNNOTICED_S).not_done:
            dialog = QProgressDialog(f"The {label} is under way…", "Cancel", 0, 0, canvas.window())
            dialog.setWindowTitle("AQE Detector")
            # The analyst may be pressing Space at this moment, and does not mean Cancel.
            dialog.setCancelButton(QPushButton("Cancel", focusPolicy=Qt.FocusPolicy.NoFocus, autoDefault=False))
            watch = QTimer(dialog, interval=30, timeout=lambda: future.done() and dialog.accept())
            watch.start()
            # The map must not be drawn from a half-changed file.
            canvas.freeze(True)
            cancelled = not dialog.exec()
            stop.set()
            wait([future])
            # Left to the garbage collector, its timer could still fire into a lambda that has been cleared.
            sip.delete(dialog)
            canvas.freeze(False)
            canvas.refresh()
            if cancelled and future.exception():
                raise Refusal(f"The {label} was cancelled, and the review is as it was.")
    return future.result()
