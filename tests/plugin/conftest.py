"""These tests run inside the QGIS desktop: start them with scripts/test-plugin."""

import os
import sys
import traceback

import pytest
import qgis.utils
from desktop import settle
from qgis.core import QgsApplication, QgsProject


@pytest.fixture(scope="session")
def iface():
    """The real interface, its window filling a 1366 x 768 screen in the theme AQE_THEME."""
    if theme := os.environ.get("AQE_THEME"):
        QgsApplication.setUITheme(theme)
    window = qgis.utils.iface.mainWindow()
    window.setGeometry(0, 0, 1366, 768)
    window.activateWindow()
    settle(200)
    return qgis.utils.iface


@pytest.fixture
def canvas(iface):
    return iface.mapCanvas()


@pytest.fixture(autouse=True)
def project(iface, monkeypatch):
    """An empty project. An exception in a slot, which QGIS would show in a dialog, fails the test."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda *error: errors.append("".join(traceback.format_exception(*error))))
    yield QgsProject.instance()
    iface.mapCanvas().stopRendering()
    iface.newProject(False)
    iface.messageBar().clearWidgets()
    iface.mainWindow().activateWindow()
    settle()
    assert not errors, "\n".join(errors)
