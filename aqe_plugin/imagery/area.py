"""The ground to search, as one geometry in the raster layer's CRS."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsCoordinateTransformContext,
    QgsCsException,
    QgsFeature,
    QgsFields,
    QgsGeometry,
    QgsRasterLayer,
    QgsVectorFileWriter,
)

from aqe_plugin.errors import Refusal
from aqe_plugin.imagery.source import is_online
from aqe_plugin.shapes import polygons, reprojected, union


def area_on(layer: QgsRasterLayer, shapes: list[QgsGeometry], crs: QgsCoordinateReferenceSystem) -> QgsGeometry:
    """The part of `shapes`, which are in `crs`, that lies on the layer."""
    area = union(shapes)
    if area.area() <= 0:
        raise Refusal("There are no polygons to search in. Draw or select some, or choose another area.")
    if crs.isValid() and layer.crs().isValid() and crs != layer.crs():
        try:
            if not is_online(layer):
                # A view of the whole world has no place in a local projection, so it is cut down first.
                back = QgsCoordinateTransform(layer.crs(), crs, layer.transformContext())
                area = area.intersection(QgsGeometry.fromRect(back.transformBoundingBox(layer.extent())))
            area = reprojected(area, crs, layer.crs())
        except QgsCsException as error:
            raise Refusal(f"The area has no place in the CRS of “{layer.name()}”. Choose a smaller one.") from error
    area = area.makeValid().intersection(QgsGeometry.fromRect(layer.extent()))
    parts = polygons(area)
    if not parts:
        raise Refusal(f"The area lies outside “{layer.name()}”. Move the map to the imagery, or choose another area.")
    return QgsGeometry.collectGeometry(parts)


def write_area(area: QgsGeometry, crs: QgsCoordinateReferenceSystem, path: Path) -> None:
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerName = "area"
    options.layerOptions = ["SPATIAL_INDEX=NO"]
    context = QgsCoordinateTransformContext()
    writer = QgsVectorFileWriter.create(str(path), QgsFields(), area.wkbType(), crs, context, options)
    feature = QgsFeature()
    feature.setGeometry(area)
    if writer.hasError() or not writer.addFeature(feature):
        raise Refusal(f"{path} could not be written: {writer.errorMessage()}. Save the result in another folder.")
