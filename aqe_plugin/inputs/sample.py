"""The scene that comes with the plugin."""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsContrastEnhancement, QgsCubicRasterResampler, QgsProject, QgsRasterLayer, QgsRasterMinMaxOrigin

from aqe_plugin.paths import SAMPLE


def sample_layer() -> QgsRasterLayer:
    """The project's layer of the sample, which is added if there is none."""
    project = QgsProject.instance()
    for layer in project.mapLayers().values():
        if Path(layer.source()) == SAMPLE:
            return layer
    layer = QgsRasterLayer(str(SAMPLE), SAMPLE.stem)
    # From its darkest to its brightest pixel, as QGIS would show it, the scene is nearly black.
    stretch = QgsContrastEnhancement.ContrastEnhancementAlgorithm.StretchToMinimumMaximum
    layer.setContrastEnhancement(stretch, QgsRasterMinMaxOrigin.Limits.CumulativeCut)
    layer.resampleFilter().setZoomedInResampler(QgsCubicRasterResampler())
    metadata = layer.metadata()
    metadata.setRights(["WorldView imagery from SpaceNet, CC BY-SA 4.0"])
    layer.setMetadata(metadata)
    if not project.count():
        # QGIS would do this too, but only after the map has zoomed to the layer.
        project.setCrs(layer.crs())
    return project.addMapLayer(layer)
