"""Raster layers as the engine's arguments, with their credentials kept apart and their secrets out of sight."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from qgis.core import (
    QgsApplication,
    QgsAuthMethodConfig,
    QgsCoordinateReferenceSystem,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterLayer,
)

from aqe_plugin.aqe_contract.addresses import file_name, redacted
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.review import read_runs

_QGIS_URI_PARTS = ("authcfg", "credentialOptions", "openOptions")


@dataclass(frozen=True)
class RasterArguments:
    """`credentials` are GDAL's configuration options, for the engine's environment."""

    arguments: list[str] = field(default_factory=list)
    credentials: dict[str, str] = field(default_factory=dict)


def is_online(layer: QgsRasterLayer) -> bool:
    """XYZ, WMS and WMTS layers all have the provider `wms`."""
    return layer.providerType() in ("wms", "arcgismapserver")


def has_secrets(source: str) -> bool:
    """An online layer's source holds its address with percent signs."""
    return any(redacted(text) != text for text in (source, unquote(source)))


def layer_title(layer: QgsRasterLayer) -> str:
    """Return a name for messages and files. QGIS names a layer after its address's end, which may be a signature."""
    if layer.providerType() == "gdal" and has_secrets(layer.source()):
        return PurePosixPath(file_name(layer.source())).stem
    return redacted(layer.name())


def gdal_name(layer: QgsRasterLayer) -> str:
    """Return what GDAL opens, without what QGIS appends to it. It keeps an address's signature."""
    registry = QgsProviderRegistry.instance()
    parts = registry.decodeUri("gdal", layer.source())
    return registry.encodeUri("gdal", {key: value for key, value in parts.items() if key not in _QGIS_URI_PARTS})


def credentials_of(layer: QgsRasterLayer) -> dict[str, str]:
    parts = QgsProviderRegistry.instance().decodeUri("gdal", layer.source())
    credentials = {name: str(value) for name, value in parts.get("credentialOptions", {}).items()}
    if parts.get("authcfg"):
        login = QgsAuthMethodConfig()
        QgsApplication.authManager().loadAuthenticationConfig(parts["authcfg"], login, True)
        if not login.isValid():
            raise Refusal(f"QGIS did not give out the login of “{layer_title(layer)}”. Enter its master password.")
        # The only method that QGIS applies to GDAL's layers. It pastes the login into the address, which is decoded.
        if login.method() == "Basic":
            credentials["GDAL_HTTP_USERPWD"] = unquote(f"{login.config('username')}:{login.config('password')}")
    return credentials


def raster_arguments(layer: QgsRasterLayer) -> RasterArguments:
    """Return the raster, with the CRS and the bands that the analyst has set on its layer."""
    if not layer.isValid():
        raise Refusal(f"“{layer_title(layer)}” cannot be read. Repair its data source in the Layers panel.")
    if layer.providerType() != "gdal":
        raise Refusal(f"The engine cannot read “{layer_title(layer)}”. Save it as a GeoTIFF with Export → Save As.")
    arguments = [gdal_name(layer)]
    crs = layer.crs()
    if crs.isValid() and crs != layer.dataProvider().crs():
        wkt = crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED)
        arguments += ["--crs", crs.authid() if crs.authid().startswith("EPSG:") else wkt]
    if bands := _chosen_bands(layer):
        arguments += ["--bands", ",".join(map(str, bands))]
    return RasterArguments(arguments, credentials_of(layer))


def find_layer(source: str, project: QgsProject) -> QgsRasterLayer | None:
    """Return the project's layer of a raster whose name was stored without its secrets."""
    return next((layer for layer in _gdal_layers(project) if redacted(gdal_name(layer)) == redacted(source)), None)


def review_rasters(reviews: Iterable[Path], project: QgsProject) -> RasterArguments:
    """Return `--raster` for each of the project's layers that a review names by an address, or has lost track of."""
    arguments = []
    credential_sets = []
    for source in _sources_that_are_not_files(reviews):
        namesakes = (layer for layer in _gdal_layers(project) if file_name(gdal_name(layer)) == file_name(source))
        layer = find_layer(source, project) or next(namesakes, None)
        name = gdal_name(layer) if layer else source
        if layer:
            arguments += ["--raster", name]
        credentials = credentials_of(layer) if layer else {}
        if credentials or "://" in name:
            credential_sets.append(credentials)
    # One environment serves all the rasters, so a server would be sent the password that is meant for another.
    if any(credentials != credential_sets[0] for credentials in credential_sets):
        raise Refusal(
            "These rasters need different logins, and one command can take only one. "
            "Save the rasters as files under their own names, and put those in the project in their place."
        )
    return RasterArguments(arguments, credential_sets[0] if credential_sets else {})


def _sources_that_are_not_files(reviews: Iterable[Path]) -> list[str]:
    sources: set[str] = set()
    for review in reviews:
        with suppress(Refusal):  # other kinds of labels are for the engine to judge
            recorded = {run.source for run in read_runs(review).values()}
            sources.update(source for source in map(redacted, recorded) if not (review.parent / source).is_file())
    return sorted(sources)


def _gdal_layers(project: QgsProject) -> list[QgsRasterLayer]:
    return [layer for layer in project.mapLayers().values() if layer.providerType() == "gdal" and layer.isValid()]


def _chosen_bands(layer: QgsRasterLayer) -> list[int]:
    """Empty where the layer shows QGIS's default, since the engine makes a better guess from the file's tags."""
    renderer = layer.renderer()
    if renderer.type() == "multibandcolor":
        bands = [renderer.redBand(), renderer.greenBand(), renderer.blueBand()]
        return bands if bands != [1, 2, 3] and min(bands) > 0 else []
    if renderer.type() in ("singlebandgray", "singlebandpseudocolor") and layer.bandCount() > 1:
        return renderer.usesBands()
    return []
