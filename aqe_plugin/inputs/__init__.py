"""From QGIS's layers to the files and options that the engine reads."""
