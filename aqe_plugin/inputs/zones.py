"""Any layer of polygons as a file of zones, since the engine sees neither a filter nor a layer in memory."""

from __future__ import annotations

from qgis.core import (
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureSource,
    QgsField,
    QgsFields,
    QgsProcessingUtils,
    QgsVectorFileWriter,
    QgsWkbTypes,
)

from aqe_plugin.errors import Refusal


def zone_arguments(source: QgsFeatureSource | None, field: str) -> list[str]:
    """Return the engine's arguments for zones that are named by `field`, or else by `name` if they have that."""
    if source is None:
        return []
    index = source.fields().lookupField(field or "name")
    if field and index < 0:
        raise Refusal(f"“{source.sourceName()}” has no field “{field}”. Choose another to name the zones by.")
    fields = QgsFields()
    if index >= 0:
        name = QgsField(source.fields().at(index))
        name.setName("name")
        fields.append(name)
    path = QgsProcessingUtils.generateTempFilename("zones.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerOptions = ["SPATIAL_INDEX=NO"]
    context = QgsCoordinateTransformContext()
    writer = QgsVectorFileWriter.create(path, fields, QgsWkbTypes.Type.Unknown, source.sourceCrs(), context, options)
    for feature in source.getFeatures():
        zone = QgsFeature(fields)
        zone.setGeometry(feature.geometry())
        zone.setAttributes([feature[index]] if index >= 0 else [])
        if writer.hasError() or not writer.addFeature(zone):
            raise Refusal(f"The zones could not be written to {path}: {writer.errorMessage()}")
    return ["--zones", path]
