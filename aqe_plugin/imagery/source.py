"""A raster layer as the engine's arguments."""

from __future__ import annotations

from qgis.core import QgsCoordinateReferenceSystem, QgsRasterLayer

from aqe_plugin.errors import Refusal


def is_online(layer: QgsRasterLayer) -> bool:
    """XYZ, WMS and WMTS layers all have the provider `wms`."""
    return layer.providerType() in ("wms", "arcgismapserver")


def raster_arguments(layer: QgsRasterLayer) -> list[str]:
    """The raster, with the CRS and the bands that the analyst has set on its layer."""
    if not layer.isValid():
        raise Refusal(f"“{layer.name()}” cannot be read. Repair its data source in the Layers panel.")
    if layer.providerType() != "gdal":
        raise Refusal(f"The engine cannot read “{layer.name()}”. Save it as a GeoTIFF with Export → Save As.")
    # QGIS appends its own options after a bar.
    arguments = [layer.source().partition("|option:")[0]]
    crs = layer.crs()
    if crs.isValid() and crs != layer.dataProvider().crs():
        wkt = crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED)
        arguments += ["--crs", crs.authid() if crs.authid().startswith("EPSG:") else wkt]
    if bands := _chosen_bands(layer):
        arguments += ["--bands", ",".join(map(str, bands))]
    return arguments


def _chosen_bands(layer: QgsRasterLayer) -> list[int]:
    """Empty where the layer shows QGIS's default, since the engine makes a better guess from the file's tags."""
    renderer = layer.renderer()
    if renderer.type() == "multibandcolor":
        bands = [renderer.redBand(), renderer.greenBand(), renderer.blueBand()]
        return bands if bands != [1, 2, 3] and min(bands) > 0 else []
    if renderer.type() in ("singlebandgray", "singlebandpseudocolor") and layer.bandCount() > 1:
        return renderer.usesBands()
    return []
