"""The QGIS desktop and the plugin in it, for the tests and the benchmarks."""

import os
import subprocess
import sys
import traceback
import zipfile

import pytest
import qgis.utils
from desktop import ENGINE_PYTHON, ROOT, click, settle, toolbar_button, wait_until, zoom_to
from qgis.core import QgsApplication, QgsProject, QgsSettings
from qgis.PyQt.QtWidgets import QDockWidget


@pytest.fixture(scope="session")
def iface():
    """The real interface, its window filling a 1366 x 768 screen in the theme AQE_THEME."""
    if theme := os.environ.get("AQE_THEME"):
        QgsApplication.setUITheme(theme)
    window = qgis.utils.iface.mainWindow()
    window.findChild(QDockWidget, "Browser").hide()
    qgis.utils.iface.newProject(False)
    settle()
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


@pytest.fixture
def home(project, tmp_path, monkeypatch):
    """The project's folder, for a user who has no settings, engine or models yet."""
    QgsSettings().remove("aqe_detector")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("AQE_PYTHON", raising=False)
    folder = tmp_path / "Zoë's work"
    folder.mkdir()
    project.setPresetHomePath(str(folder))
    return folder


@pytest.fixture
def plugin(iface, home, monkeypatch):
    """The checkout's plugin, loaded, with the checkout's engine."""
    from aqe_plugin import classFactory

    monkeypatch.setenv("AQE_PYTHON", str(ENGINE_PYTHON))
    plugin = classFactory(iface)
    plugin.initGui()
    yield plugin
    if plugin.dock is not None:
        plugin.unload()
    settle()


@pytest.fixture
def dock(iface, plugin):
    """The panel, opened from the toolbar."""
    click(toolbar_button(iface))
    wait_until(lambda: plugin.dock.engine.models or plugin.dock.engine.problem)
    assert not plugin.dock.engine.problem, plugin.dock.engine.problem
    settle()
    return plugin.dock


@pytest.fixture
def sample(iface):
    from aqe_plugin.inputs.sample import sample_layer

    return zoom_to(iface, sample_layer())


@pytest.fixture(scope="session")
def plugin_zip(tmp_path_factory):
    from aqe_plugin.engine_client.environment import child_variables

    dist = tmp_path_factory.mktemp("dist")
    subprocess.run([ROOT / "scripts/package", dist], env=child_variables(), check=True)
    return next(dist.glob("aqe_plugin-*.zip"))


@pytest.fixture
def packaged(plugin_zip, tmp_path, monkeypatch):
    """The checkout's installer finds the engine's wheel, as it does in the zip."""
    zipfile.ZipFile(plugin_zip).extractall(tmp_path)
    monkeypatch.setattr("aqe_plugin.engine_client.installer.ROOT", tmp_path / "aqe_plugin")
