"""What the plugin and the engine must agree on, written once.

The plugin imports this package as `aqe_plugin.aqe_contract`, and the wheel installs the same files as `aqe_contract`.
So it uses only QGIS's Python, with its numpy, and its modules import each other relatively.
"""
