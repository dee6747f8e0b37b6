"""The zip against the rules of the QGIS plugin repository."""

import ast
import configparser
import json
import subprocess
import zipfile

import pytest
from desktop import ENGINE_PYTHON

from aqe_plugin.engine_client.environment import child_variables


@pytest.fixture(scope="module")
def folder(plugin_zip, tmp_path_factory):
    parent = tmp_path_factory.mktemp("unzipped")
    zipfile.ZipFile(plugin_zip).extractall(parent)
    (top,) = parent.iterdir()
    return top


def tool(folder, *arguments):
    command = [ENGINE_PYTHON, "-I", "-m", *arguments]
    return subprocess.run(command, cwd=folder, env=child_variables(), capture_output=True, text=True)


def test_layout_and_size(plugin_zip, folder):
    assert plugin_zip.stat().st_size <= 25_000_000
    assert folder.name.isidentifier()
    assert {"__init__.py", "metadata.txt", "LICENSE"} <= {path.name for path in folder.iterdir()}
    suffixes = {path.suffix for path in folder.rglob("*")}
    assert not suffixes & {".pyc", ".so", ".dll", ".exe", ".onnx", ".safetensors"}
    (wheel,) = folder.rglob("*.whl")
    models = {name.split("/")[2] for name in zipfile.ZipFile(wheel).namelist() if "resources/models/" in name}
    assert models == {"fast"}


def test_metadata(folder):
    metadata = configparser.ConfigParser()
    metadata.read(folder / "metadata.txt")
    required = "name description about version qgisMinimumVersion author email repository tracker homepage tags"
    assert [key for key in required.split() if not metadata["general"].get(key)] == []
    assert metadata["general"]["hasProcessingProvider"] == "yes"
    assert (folder / metadata["general"]["icon"]).is_file()


def test_bandit_finds_nothing(folder):
    scan = tool(folder, "bandit", "--quiet", "--recursive", ".")
    assert scan.returncode == 0, scan.stdout + scan.stderr


def test_detect_secrets_finds_nothing(folder):
    assert json.loads(tool(folder, "detect_secrets", "scan", "--all-files").stdout)["results"] == {}


def test_the_code_is_python_39(folder):
    trees = [ast.parse(path.read_text(encoding="utf-8"), feature_version=(3, 9)) for path in folder.rglob("*.py")]
    assert len(trees) > 50
