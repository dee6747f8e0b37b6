"""What is to be searched, and where: layers or a folder, and an area."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qgis.core import QgsCoordinateReferenceSystem, QgsCoordinateTransform, QgsCsException, QgsGeometry, QgsRasterLayer

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.handover import QGIS_ONLY_SUFFIXES
from aqe_plugin.inputs.rasters import is_online, layer_title
from aqe_plugin.shapes import polygons, reprojected, union

_SIDECAR_SUFFIXES = (".ovr", ".msk", ".aux", ".rrd", ".ers", ".xml")


class SearchArea(NamedTuple):
    geometry: QgsGeometry
    crs: QgsCoordinateReferenceSystem

    def on(self, layer: QgsRasterLayer) -> QgsGeometry:
        """Return the part that lies on a layer, in its CRS. It may be empty."""
        area = self.geometry
        if self.crs.isValid() and layer.crs().isValid() and self.crs != layer.crs():
            try:
                if not is_online(layer):
                    # A view of the whole world has no place in a local projection, so it is cut down first.
                    back = QgsCoordinateTransform(layer.crs(), self.crs, layer.transformContext())
                    area = area.intersection(QgsGeometry.fromRect(back.transformBoundingBox(layer.extent())))
                area = reprojected(area, self.crs, layer.crs())
            except QgsCsException as error:
                title = layer_title(layer)
                raise Refusal(f"The area has no place in the CRS of “{title}”. Choose a smaller one.") from error
        parts = polygons(area.makeValid().intersection(QgsGeometry.fromRect(layer.extent())))
        return QgsGeometry.collectGeometry(parts)


@dataclass(frozen=True)
class Imagery:
    """Either layers or a folder."""

    layers: list[QgsRasterLayer] = field(default_factory=list)
    folder: Path | None = None

    @property
    def only_layer(self) -> QgsRasterLayer | None:
        return self.layers[0] if len(self.layers) == 1 else None

    @property
    def title(self) -> str:
        return self.folder.name if self.folder else layer_title(self.layers[0])

    def area(self, shapes: list[QgsGeometry], crs: QgsCoordinateReferenceSystem) -> SearchArea:
        """Return the ground under `shapes`, which are in `crs`. For one layer, that is the part on it."""
        area = SearchArea(union(shapes), crs)
        if area.geometry.area() <= 0:
            raise Refusal("There are no polygons to search in. Draw or select some, or choose another area.")
        if self.layers and all(area.on(layer).isEmpty() for layer in self.layers):
            named = f"“{self.title}”" if self.only_layer else "these layers"
            raise Refusal(f"The area lies outside {named}. Move the map to the imagery, or choose another area.")
        if layer := self.only_layer:
            return SearchArea(area.on(layer), layer.crs())
        return SearchArea(QgsGeometry.collectGeometry(polygons(area.geometry)), crs)

    def opened(self) -> Imagery:
        """Return a folder as layers if it holds files that only QGIS reads."""
        if self.folder is None:
            return self
        if not self.folder.is_dir():
            raise Refusal(f"There is no folder {self.folder}.")
        files = sorted(path for path in self.folder.glob("[!.]*") if path.suffix.lower() not in _SIDECAR_SUFFIXES)
        unreadable = [path for path in files if path.suffix.lower() in QGIS_ONLY_SUFFIXES]
        if not unreadable or not all(map(_is_raster, unreadable)):
            return self
        return Imagery([QgsRasterLayer(str(path), path.stem) for path in files if _is_raster(path)])


def _is_raster(path: Path) -> bool:
    return QgsRasterLayer.isValidRasterFileName(str(path))
