"""Driving the QGIS desktop as a person does: clicking, waiting and looking."""

import os
import time
from pathlib import Path

from qgis.PyQt.QtCore import QCoreApplication, QEvent, QEventLoop, Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QApplication

ROOT = Path(__file__).parents[2]
ENGINE_PYTHON = ROOT / ".venv/bin/python"
SAMPLE = ROOT / "resources/sample/rotterdam.tif"


def settle(ms=20):
    """Let QGIS work for a while. Unlike QTest.qWait, an event loop lets Python's other threads run."""
    loop = QEventLoop()
    QTimer.singleShot(ms, loop.quit)
    loop.exec()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        settle()
    return value


def click(widget):
    assert widget.isVisible()
    assert widget.isEnabled()
    QTest.mouseClick(widget, Qt.MouseButton.LeftButton)


def screenshot(name):
    """Save the screen into the folder AQE_SCREENSHOTS, if that is set."""
    if folder := os.environ.get("AQE_SCREENSHOTS"):
        settle(700)
        Path(folder).mkdir(parents=True, exist_ok=True)
        QApplication.primaryScreen().grabWindow(0).save(f"{folder}/{name}.png")
