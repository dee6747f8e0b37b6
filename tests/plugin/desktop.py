"""Driving the QGIS desktop as a person does: clicking, waiting and looking."""

import os
import time
from pathlib import Path

from qgis.core import QgsProject, QgsRasterLayer
from qgis.PyQt.QtCore import QCoreApplication, QEvent, QEventLoop, Qt, QTimer
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QAction, QApplication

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


def screenshot(name, settle_ms=700):
    """Save the screen into the folder AQE_SCREENSHOTS, if that is set."""
    if folder := os.environ.get("AQE_SCREENSHOTS"):
        settle(settle_ms)
        Path(folder).mkdir(parents=True, exist_ok=True)
        QApplication.primaryScreen().grabWindow(0).save(f"{folder}/{name}.png")


def toolbar_button(iface):
    settle()
    return iface.pluginToolBar().widgetForAction(iface.mainWindow().findChild(QAction, "aqeDetectorAction"))


def add_raster(iface, path):
    layer = QgsRasterLayer(str(path), Path(path).stem)
    assert layer.isValid()
    return zoom_to(iface, QgsProject.instance().addMapLayer(layer))


def zoom_to(iface, layer):
    settle()
    iface.mapCanvas().setDestinationCrs(layer.crs())
    iface.mapCanvas().setExtent(layer.extent())
    iface.mapCanvas().refresh()
    return layer
