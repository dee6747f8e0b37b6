"""Set-up's other ways and its failures. test_journey.py presses the button and sees it through."""

import os
import subprocess

import processing
import pytest
from desktop import ENGINE_PYTHON, SAMPLE, click, screenshot, settle, toolbar_button, wait_until
from panel import finish, open_tab, rows
from qgis.core import QgsProcessingException
from qgis.PyQt.QtWidgets import QFileDialog

from aqe_plugin.engine_client.environment import child_variables, engine_python, remember_engine_python
from aqe_plugin.engine_client.installer import own_environment


@pytest.fixture
def setup(iface, plugin, monkeypatch):
    monkeypatch.delenv("AQE_PYTHON")
    click(toolbar_button(iface))
    settle()
    return plugin.dock.setup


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
    wait_until(lambda: setup.panel.task is None)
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
    wait_until(lambda: setup.panel.task is None)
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
    assert engine_python() == str(own_environment() / "bin/python")
    click(plugin.dock.detect.sample_button)
    finish(plugin.dock.detect.panel)
    assert len(rows(plugin.dock.review.path)) > 50


def test_retraining_without_pytorch_leads_to_its_installation(dock):
    wait_until(lambda: dock.engine.facts)["torch"] = None
    dock.engine.changed.emit()
    open_tab(dock, "Retrain")
    assert dock.retrain.start_button.isVisible()  # corrections need no PyTorch
    click(dock.retrain.torch_button)
    screenshot("setup-torch")
    assert dock.setup.torch_button.isVisible()
    click(dock.setup.back_button)
    assert dock.retrain.isVisible()


def pretend_installed(*packages):
    """Leave what an earlier release's set-up would, as far as the plugin looks before it starts the engine."""
    for name, version in packages:
        folder = own_environment() / f"lib/python3.12/site-packages/{name}-{version}.dist-info"
        folder.mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    remember_engine_python(own_environment() / "bin/python")


def files_of_the_engine():
    return sorted(own_environment().rglob("*"))


@pytest.mark.usefixtures("packaged")
def test_an_earlier_releases_engine_is_replaced_only_by_one_that_works(iface, plugin, choose_folder, home, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    pretend_installed(("aqe_detector", "0.1.0"), ("torch", "2.9.0"))
    before = files_of_the_engine()
    with pytest.raises(QgsProcessingException, match="another release"):
        processing.run("aqe:detect", {"INPUT": str(SAMPLE), "OUTPUT": str(home / "boxes.gpkg")})
    click(toolbar_button(iface))
    setup = plugin.dock.setup
    wait_until(lambda: setup.install_button.text() == "Update the engine")
    screenshot("setup-update")
    assert setup.keep_torch.isVisible()

    subprocess.run([ENGINE_PYTHON, "-m", "pip", "download", "-q", "-d", home, "uv"], env=child_variables(), check=True)
    choose_folder(home)
    setup.offline.setChecked(True)
    click(setup.install_button)
    wait_until(lambda: setup.panel.task is None)
    assert "Installing the engine and PyTorch failed" in setup.panel.error.text()
    assert files_of_the_engine() == before

    setup.offline.setChecked(False)
    setup.keep_torch.setChecked(False)
    click(setup.install_button)
    finish(setup.panel, 240)
    assert wait_until(lambda: plugin.dock.engine.facts)["python"].startswith("3.14.")
    assert plugin.dock.detect.run_button.isVisible()
    assert not (own_environment() / "lib/python3.12").exists()
    assert list(own_environment().parent.glob("env*")) == [own_environment()]


def test_an_engine_of_ones_own_from_another_release_is_not_used(dock):
    wait_until(lambda: dock.engine.facts)["version"] = "0.1.0"
    dock.engine.changed.emit()
    assert dock.setup.install_button.isVisible()
    assert dock.setup.install_button.text() == "Update the engine"
