"""The commands that build the engine's own environment. Nothing is added to QGIS's Python.

QGIS's pip fetches uv, and uv does the rest, because it can bring a Python where QGIS's is too old and can tell which
build of PyTorch suits the machine.
"""

from __future__ import annotations

import configparser
import importlib.util
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qgis.PyQt.QtCore import QStandardPaths

from aqe_plugin.engine.environment import child_variables, proxy_variables
from aqe_plugin.errors import Refusal
from aqe_plugin.paths import ROOT

# The upper bound keeps to Pythons for which all of the engine's libraries publish wheels.
_PYTHONS = ">=3.11,<3.14"


@dataclass(frozen=True)
class Step:
    title: str
    command: list[str]
    variables: dict[str, str]


def plugin_version() -> str:
    metadata = configparser.ConfigParser(interpolation=None)
    metadata.read(ROOT / "metadata.txt", encoding="utf-8")
    return metadata["general"]["version"]


def own_environment() -> Path:
    """Outside the QGIS profile, which on Windows roams between machines."""
    data = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.GenericDataLocation)
    return Path(data, "aqe-engine", "env")


def install_steps(torch: bool, wheels: Path | None) -> Iterator[Step]:
    """Each step is safe to repeat. With a folder of `wheels`, nothing is downloaded."""
    environment = own_environment()
    home = environment.parent
    wheel = _engine_wheel()
    source = ["--no-index", "--find-links", str(wheels)] if wheels else []
    uv = home / "uv" / "bin" / ("uv.exe" if os.name == "nt" else "uv")
    has_python = (environment / "pyvenv.cfg").exists()

    # Until uv has made the environment, it may itself be the half of a cancelled download.
    if not uv.exists() or not has_python:
        if wheels and not any(wheels.glob("uv-*.whl")):
            raise Refusal(f"{wheels} has no wheel of uv, the installer. Add it with: pip download uv")
        pip = [str(_qgis_python()), "-m", "pip", "install", "--upgrade", "--only-binary", ":all:", *source]
        command = [*pip, "--target", str(home / "uv"), "uv>=0.14"]
        yield Step("Fetching the installer", command, dict(os.environ) | proxy_variables())

    variables = child_variables() | {
        "UV_CACHE_DIR": str(home / "cache"),
        "UV_PYTHON_INSTALL_DIR": str(home / "python"),
        "UV_SYSTEM_CERTS": "1",
    }
    if wheels:
        variables["UV_OFFLINE"] = "1"
    if not has_python or not torch:
        # On Windows and macOS the first Python on the path may be QGIS's own, or a stub that opens a store.
        own_python = ["--managed-python"] if sys.platform != "linux" and not wheels else []
        command = [str(uv), "venv", "--no-project", "--allow-existing", "--python", _PYTHONS, *own_python]
        yield Step("Preparing Python", [*command, str(environment)], variables)

    command = [str(uv), "pip", "install", "--python", str(environment), "--reinstall-package", "aqe-detector", *source]
    if torch:
        build = [] if wheels else ["--torch-backend", "auto"]
        yield Step("Installing PyTorch", [*command, *build, f"aqe-detector[torch] @ {wheel.as_uri()}"], variables)
    else:
        yield Step("Installing the engine", [*command, f"aqe-detector @ {wheel.as_uri()}"], variables)


def _engine_wheel() -> Path:
    wheel = ROOT / "dist" / f"aqe_detector-{plugin_version()}-py3-none-any.whl"
    if not wheel.exists():
        raise Refusal(f"{wheel} is missing. Install the plugin from its zip, or run scripts/package in a checkout.")
    return wheel


def _qgis_python() -> Path:
    """Inside QGIS, `sys.executable` may be QGIS itself."""
    if importlib.util.find_spec("pip") is None:
        raise Refusal("QGIS's Python has no pip. Install your system's package python3-pip, then try again.")
    prefix, program = Path(sys.prefix), Path(sys.executable).parent
    for python in (prefix / "python.exe", prefix / "bin/python3", program / "bin/python3", program / "python"):
        if python.is_file():
            return python
    raise Refusal("QGIS's Python was not found. Install the engine with pip, and choose that environment here.")
