import sys

# The plugin's tests run inside QGIS, whose Python has none of the engine's libraries.
if "qgis" not in sys.modules:
    from support.fixtures import own_environment, own_models_folder  # noqa: F401
