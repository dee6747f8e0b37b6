"""Set-up's other ways and its failures. test_journey.py presses the button and sees it through."""

import os
import subprocess
import zipfile

import pytest
from desktop import ENGINE_PYTHON, click, screenshot, settle, toolbar_button, wait_until
from panel import finish, open_tab
from qgis.core import QgsNetworkAccessManager
from qgis.PyQt.QtNetwork import QNetworkProxy
from qgis.PyQt.QtWidgets import QFileDialog

from aqe_plugin.dock import setup_page
from aqe_plugin.engine import install
from aqe_plugin.engine.environment import child_variables, engine_python


@pytest.fixture
def setup(iface, plugin, monkeypatch):
    monkeypatch.delenv("AQE_PYTHON")
    click(toolbar_button(iface))
    settle()
    return plugin.dock.setup


@pytest.fixture
def packaged(plugin_zip, tmp_path, monkeypatch):
    zipfile.ZipFile(plugin_zip).extractall(tmp_path)
    monkeypatch.setattr(install, "ROOT", tmp_path / "aqe_plugin")


@pytest.fixture
def choose_folder(monkeypatch):
    return lambda folder: monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(folder))


def test_an_existing_environment_is_used_only_if_it_has_the_engine(plugin, setup, choose_folder, tmp_path):
    screenshot("setup")
    choose_folder(tmp_path)
    click(setup.existing_button)
    assert "There is no Python in" in setup.panel.error.text()

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(ENGINE_PYTHON.resolve())
    click(setup.existing_button)
    wait_until(lambda: setup.panel.job is None)
    assert "No module named aqe_engine" in setup.panel.error.text()
    assert engine_python() == ""

    choose_folder(ENGINE_PYTHON.parents[1])
    click(setup.existing_button)
    finish(setup.panel)
    wait_until(plugin.dock.detect.run_button.isVisible)
    assert engine_python() == str(ENGINE_PYTHON)


@pytest.mark.usefixtures("packaged")
def test_a_folder_without_the_wheels_says_what_is_missing(setup, choose_folder, home):
    choose_folder(home)
    setup.offline.setChecked(True)
    click(setup.install_button)
    assert "no wheel of uv" in setup.panel.error.text()

    (home / "uv-99.0-py3-none-any.whl").write_text("cut short")
    click(setup.install_button)
    wait_until(lambda: setup.panel.job is None)
    screenshot("setup-failed")
    assert "Check the folder of wheels" in setup.panel.error.text()
    assert "invalid" in setup.panel.notes.text()
    assert setup.install_button.text() == "Try again"
    assert engine_python() == ""


@pytest.mark.slow
@pytest.mark.usefixtures("packaged")
def test_installing_from_a_folder_of_wheels(plugin, setup, choose_folder, home, plugin_zip, monkeypatch):
    download = [ENGINE_PYTHON, "-m", "pip", "download", "-q", "-d", home, "uv", *plugin_zip.parent.glob("*.whl")]
    subprocess.run(download, env=child_variables(), check=True)
    # The wheels suit the Python that fetched them.
    monkeypatch.setenv("PATH", f"{ENGINE_PYTHON.resolve().parent}:{os.environ['PATH']}")
    choose_folder(home)
    setup.offline.setChecked(True)
    click(setup.install_button)
    finish(setup.panel, 300)
    wait_until(plugin.dock.detect.run_button.isVisible)
    assert engine_python() == str(install.own_environment() / "bin/python")


@pytest.mark.usefixtures("packaged", "home")
def test_pytorch_is_a_second_step_in_the_build_that_suits_the_machine():
    plain, with_torch = (" ".join(list(install.install_steps(torch, None))[-1].command) for torch in (False, True))
    assert "[torch]" not in plain
    assert "--torch-backend auto aqe-detector[torch] @ file:" in with_torch


def test_retraining_without_pytorch_leads_to_its_installation(dock):
    wait_until(lambda: dock.engine.facts)["torch"] = None
    dock.engine.changed.emit()
    open_tab(dock, "Retrain")
    assert not dock.retrain.start_button.isVisible()
    click(dock.retrain.torch_button)
    screenshot("setup-torch")
    assert dock.setup.torch_button.isVisible()
    click(dock.setup.back_button)
    assert dock.retrain.isVisible()


def test_a_newer_plugin_asks_to_update_its_engine(dock, monkeypatch):
    wait_until(lambda: dock.engine.facts)
    monkeypatch.setattr(setup_page, "own_environment", lambda: ENGINE_PYTHON.parents[1])
    monkeypatch.setattr(setup_page, "plugin_version", lambda: "99.0")
    dock.engine.changed.emit()
    assert dock.setup.install_button.isVisible()
    assert dock.setup.install_button.text() == "Update the engine"


def test_children_get_qgiss_proxy_and_none_of_its_libraries(monkeypatch):
    monkeypatch.setenv("PROJ_DATA", "/qgis/proj")
    network = QgsNetworkAccessManager.instance()
    before = QNetworkProxy(network.fallbackProxy())
    proxy = QNetworkProxy(QNetworkProxy.ProxyType.HttpProxy, "proxy.example.org", 3128, "a@b", "c:d")
    network.setFallbackProxyAndExcludes(proxy, [], ["https://maps.example.org/wms"])
    variables = child_variables()
    network.setFallbackProxyAndExcludes(before, [], [])
    assert variables["HTTPS_PROXY"] == "http://a%40b:c%3Ad@proxy.example.org:3128"
    assert variables["NO_PROXY"] == "maps.example.org"
    assert not {"PROJ_DATA", "PYTHONPATH"} & variables.keys()
