"""AQE Detector for QGIS. It imports only the standard library and qgis; the detector itself is a child process."""

from __future__ import annotations

from qgis.gui import QgisInterface


def classFactory(iface: QgisInterface | None) -> object:
    from aqe_plugin.plugin import Plugin

    return Plugin(iface)
