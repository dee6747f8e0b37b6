"""A comparison of two dates in QGIS: its layer, and going through its changes."""
