"""Building the engine's own environment. Nothing is added to QGIS's Python.

QGIS's pip fetches uv, and uv does the rest, because it can bring a Python of its own. A new environment is built beside
the one in use, and takes its place only once it has detected.
"""

from __future__ import annotations

import configparser
import importlib.metadata
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qgis.PyQt.QtCore import QStandardPaths

from aqe_plugin.engine_client.environment import child_variables, engine_python, network_variables, python_in
from aqe_plugin.engine_client.machine import python_build, torch_build_options
from aqe_plugin.engine_client.process import engine_command
from aqe_plugin.errors import Refusal
from aqe_plugin.paths import ROOT


@dataclass(frozen=True)
class Step:
    title: str
    command: list[str]
    variables: dict[str, str]
    downloads: bool = True


def plugin_version() -> str:
    metadata = configparser.ConfigParser(interpolation=None)
    metadata.read(ROOT / "metadata.txt", encoding="utf-8")
    return metadata["general"]["version"]


def own_environment() -> Path:
    """Outside the QGIS profile, which on Windows roams between machines."""
    data = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.GenericDataLocation)
    return Path(data, "aqe-engine", "env")


def installed_version(package: str) -> str | None:
    """Return a package's version in the plugin's own environment, even if that no longer starts."""
    environment = own_environment()
    folders = [*environment.glob("lib/python*/site-packages"), environment / "Lib" / "site-packages"]
    found = importlib.metadata.distributions(name=package, path=[str(folder) for folder in folders])
    return next((distribution.version for distribution in found), None)


def own_engine_is_outdated() -> bool:
    """Tell whether the engine in use was installed by another release of the plugin."""
    is_in_use = own_environment() in Path(engine_python()).parents
    return is_in_use and installed_version("aqe_detector") not in (None, plugin_version())


def install_steps(torch: bool, wheels: Path | None) -> Iterator[Step]:
    """Yield each command once the one before has succeeded. With a folder of `wheels`, nothing is downloaded."""
    python = python_build()
    wheel = _engine_wheel()
    home = own_environment().parent
    fresh = _fresh_environment()
    uv = home / "uv" / "bin" / ("uv.exe" if os.name == "nt" else "uv")
    source = ["--only-binary", ":all:"]
    if wheels:
        source += ["--no-index", "--find-links", str(wheels)]

    # Until uv has made an engine, it may itself be the half of a cancelled download.
    if not uv.exists() or not own_environment().exists():
        _check_pip_can_fetch_uv(wheels)
        pip = [str(_qgis_python()), "-m", "pip", "install", "--upgrade", *source, "--target", str(home / "uv")]
        yield Step("Fetching the installer", [*pip, "uv>=0.14"], network_variables())

    variables = child_variables() | {
        "UV_CACHE_DIR": str(home / "cache"),
        "UV_PYTHON_INSTALL_DIR": str(home / "python"),
        "UV_SYSTEM_CERTS": "1",
    }
    if wheels:
        variables["UV_OFFLINE"] = "1"
    shutil.rmtree(fresh, ignore_errors=True)
    command = [str(uv), "venv", "--no-project", "--relocatable", "--python", python]
    if sys.platform != "linux" and not wheels:
        # There the first Python on the path may be QGIS's own, or a stub that opens a store.
        command.append("--managed-python")
    yield Step("Preparing Python", [*command, str(fresh)], variables)

    command = [str(uv), "pip", "install", "--python", str(fresh), "--reinstall-package", "aqe-detector", *source]
    if torch:
        build = [] if wheels else torch_build_options()
        requirement = f"aqe-detector[torch] @ {wheel.as_uri()}"
        yield Step("Installing the engine and PyTorch", [*command, *build, requirement], variables)
    else:
        yield Step("Installing the engine", [*command, f"aqe-detector @ {wheel.as_uri()}"], variables)
    doctor = engine_command(str(python_in(fresh)), ["doctor"])
    yield Step("Checking the engine", doctor, child_variables(), downloads=False)


def finish_installing() -> Path:
    """Put the environment that the steps built in the place of the earlier one, and return its Python."""
    environment = own_environment()
    retired = environment.with_name("env-retired")
    shutil.rmtree(retired, ignore_errors=True)
    try:
        if environment.exists():
            environment.rename(retired)
        _fresh_environment().rename(environment)
    except OSError as error:
        if retired.exists() and not environment.exists():
            retired.rename(environment)
        raise Refusal(
            f"{environment} could not be replaced ({error.strerror}). Close other windows of QGIS, and try again."
        ) from error
    shutil.rmtree(retired, ignore_errors=True)
    return python_in(environment)


def _fresh_environment() -> Path:
    return own_environment().with_name("env-new")


def _engine_wheel() -> Path:
    wheel = ROOT / "dist" / f"aqe_detector-{plugin_version()}-py3-none-any.whl"
    if not wheel.exists():
        raise Refusal(f"{wheel} is missing. Install the plugin from its zip, or run scripts/package in a checkout.")
    return wheel


def _check_pip_can_fetch_uv(wheels: Path | None) -> None:
    if importlib.util.find_spec("pip") is None:
        raise Refusal("QGIS's Python has no pip. Install your system's package python3-pip, then try again.")
    if wheels:
        if not any(wheels.glob("uv-*.whl")):
            raise Refusal(f"{wheels} has no wheel of uv, the installer. Add it with: pip download uv")
        return
    variables = {name.lower(): value for name, value in network_variables().items()}
    proxy = variables.get("https_proxy") or variables.get("all_proxy", "")
    if proxy.startswith("socks") and importlib.util.find_spec("socks") is None:
        raise Refusal(
            "QGIS's pip can use a SOCKS proxy only with the package PySocks (python3-socks), which it lacks. "
            "Install that, or choose an HTTP proxy under Settings → Options → Network, or install offline."
        )


def _qgis_python() -> Path:
    """Inside QGIS, `sys.executable` may be QGIS itself."""
    prefix = Path(sys.prefix)
    programs = Path(sys.executable).parent
    for python in (prefix / "python.exe", prefix / "bin/python3", programs / "bin/python3", programs / "python"):
        if python.is_file():
            return python
    raise Refusal("QGIS's Python was not found. Install the engine with pip, and choose that environment here.")
