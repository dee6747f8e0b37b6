"""Which Python holds the engine, and the variables that it runs with."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import quote, urlsplit

from qgis.core import QgsNetworkAccessManager, QgsSettings
from qgis.PyQt.QtNetwork import QNetworkProxy

from aqe_plugin.errors import Refusal

_PYTHON_SETTING = "aqe_detector/python"

# These point at QGIS's own Python, PROJ and GDAL, which are not the engine's.
_QGIS_VARIABLES = {
    "DYLD_LIBRARY_PATH",
    "GDAL_DATA",
    "GDAL_DRIVER_PATH",
    "LD_LIBRARY_PATH",
    "PROJ_DATA",
    "PROJ_LIB",
    "PYTHONHOME",
    "PYTHONPATH",
    "QT_PLUGIN_PATH",
}
_CERTIFICATE_VARIABLES = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE"}


def engine_python() -> str:
    """The Python that was set up or chosen, else the one that AQE_PYTHON names, else an empty string."""
    return QgsSettings().value(_PYTHON_SETTING, "") or os.environ.get("AQE_PYTHON", "")


def remember_engine_python(python: Path) -> None:
    QgsSettings().setValue(_PYTHON_SETTING, str(python))


def python_in(environment: Path) -> Path:
    """The Python of a virtual or conda environment, on any system."""
    for name in ("bin/python", "Scripts/python.exe", "python.exe"):
        if (environment / name).exists():
            return environment / name
    raise Refusal(f"There is no Python in {environment}. Choose the top folder of a virtual or conda environment.")


def child_variables() -> dict[str, str]:
    """Return the environment for any program but QGIS's own Python."""
    return {name: value for name, value in network_variables().items() if name not in _QGIS_VARIABLES}


def network_variables() -> dict[str, str]:
    """Return QGIS's environment with its proxy, and with the system's certificates in force."""
    variables = {name: value for name, value in os.environ.items() if not _names_osgeo4w_certificates(name, value)}
    return variables | _proxy_variables()


def _names_osgeo4w_certificates(name: str, value: str) -> bool:
    """QGIS on Windows brings a list that lacks a firm's own authority. A list that the user named still counts."""
    root = os.environ.get("OSGEO4W_ROOT")
    if not root or name not in _CERTIFICATE_VARIABLES:
        return False
    return Path(value).resolve().is_relative_to(Path(root).resolve())


def _proxy_variables() -> dict[str, str]:
    """The proxy in QGIS's options, as pip, uv and GDAL read it."""
    network = QgsNetworkAccessManager.instance()
    proxy = network.fallbackProxy()
    if not proxy.hostName():
        return {}
    # With socks5h the proxy looks up the names, as it does for QGIS.
    scheme = "socks5h" if proxy.type() == QNetworkProxy.ProxyType.Socks5Proxy else "http"
    login = f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@" if proxy.user() else ""
    url = f"{scheme}://{login}{proxy.hostName()}:{proxy.port()}"
    variables = {"http_proxy": url, "https_proxy": url}
    if direct := [urlsplit(prefix).hostname or prefix for prefix in network.noProxyList() if prefix]:
        variables["no_proxy"] = ",".join(direct)
    return variables | {name.upper(): value for name, value in variables.items()}
