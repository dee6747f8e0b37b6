"""Raster layers as the engine's arguments, with their credentials kept apart and their secrets out of sight."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from qgis.core import (
    Qgis,
    QgsApplication,
    QgsAuthMethodConfig,
    QgsCoordinateReferenceSystem,
    QgsProject,
    QgsProviderRegistry,
    QgsRasterLayer,
)

from aqe_plugin.aqe_contract.addresses import file_name, locate, redacted
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.store.records import RunRecord

_QGIS_URI_PARTS = ("authcfg", "credentialOptions", "openOptions")


@dataclass(frozen=True)
class RasterArguments:
    """`credentials` are GDAL's configuration options, for the engine's environment."""

    arguments: list[str] = field(default_factory=list)
    credentials: dict[str, str] = field(default_factory=dict)


def is_online(layer: QgsRasterLayer) -> bool:
    """XYZ, WMS and WMTS layers all have the provider `wms`. Any other that draws finished pictures is as they are."""
    is_drawn = layer.isValid() and layer.dataProvider().dataType(1) == Qgis.DataType.ARGB32
    return is_drawn or layer.providerType() in ("wms", "arcgismapserver")


def is_remote(source: str) -> bool:
    return bool(re.search(r"://|/vsi(?!zip|tar|gzip|7z|rar|mem|subfile)", source))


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


def shared_credentials(layers: Iterable[QgsRasterLayer], has_other_address: bool = False) -> dict[str, str]:
    """One environment serves all the rasters, so a server would be sent the password that is meant for another."""
    pairs = [(credentials_of(layer), layer.source()) for layer in layers]
    sets = [credentials for credentials, source in pairs if credentials or "://" in source] + [{}] * has_other_address
    if any(credentials != sets[0] for credentials in sets):
        raise Refusal(
            "These rasters need different logins, and one command can take only one. "
            "Save the rasters as files under their own names, and put those in the project in their place."
        )
    return sets[0] if sets else {}


def reading_arguments(layer: QgsRasterLayer) -> list[str]:
    """Return the CRS and the bands that the analyst has set on a layer."""
    if not layer.isValid():
        raise Refusal(f"“{layer_title(layer)}” cannot be read. Repair its data source in the Layers panel.")
    arguments = []
    crs = layer.crs()
    if crs.isValid() and crs != layer.dataProvider().crs():
        wkt = crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED)
        arguments += ["--crs", crs.authid() if crs.authid().startswith("EPSG:") else wkt]
    if bands := _chosen_bands(layer):
        arguments += ["--bands", ",".join(map(str, bands))]
    return arguments


def find_layer(source: str, project: QgsProject) -> QgsRasterLayer | None:
    """Return the project's layer of a raster, whose name may have been stored without its secrets."""
    return next((layer for layer in _gdal_layers(project) if _place(gdal_name(layer)) == _place(source)), None)


def find_stand_in(source: str, project: QgsProject) -> QgsRasterLayer | None:
    """Return the layer of a raster that is not a file at hand or, failing that, a layer of the same file name."""
    namesakes = (layer for layer in _gdal_layers(project) if file_name(gdal_name(layer)) == file_name(source))
    # Servers give many scenes one name, so only a copy on disk can stand in for an address.
    fitting = (layer for layer in namesakes if not (is_remote(source) and is_remote(layer.source())))
    return find_layer(source, project) or next(fitting, None)


def file_of(run: RunRecord, review: Path) -> Path | None:
    """Return the raster of a review's run, if it is on disk where the engine would look."""
    place = locate(run.source, run.relative_source, review)
    return Path(place).absolute() if os.path.exists(place) else None  # noqa: PTH110 (which no name is too long for)


def review_rasters(reviews: Iterable[Path], project: QgsProject) -> RasterArguments:
    """Return `--raster` for each of the project's layers that a review names by an address, or has lost track of."""
    sources: set[str] = set()
    for review in reviews:
        with suppress(Refusal):  # other kinds of labels are for the engine to judge
            sources.update(run.source for run in read_runs(review).values() if not file_of(run, review))
    found = {source: find_stand_in(source, project) for source in sorted(sources)}
    layers = [layer for layer in found.values() if layer]
    credentials = shared_credentials(layers, any("://" in source for source, layer in found.items() if not layer))
    return RasterArguments([word for layer in layers for word in ("--raster", gdal_name(layer))], credentials)


def _place(source: str) -> str:
    """Return what a layer's source and a run's have in common when they name the same raster."""
    return os.path.normcase(os.path.normpath(redacted(source).removeprefix("/vsicurl/")))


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
