"""A detection as the analyst describes it: the raster, the area and the classes, as arguments and files."""

from __future__ import annotations

from dataclasses import dataclass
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
from aqe_plugin.inputs.download import DEFAULT_GSD_M, Download, plan_download
from aqe_plugin.inputs.rasters import RasterArguments, is_online, layer_title, raster_arguments
from aqe_plugin.paths import unused_path
from aqe_plugin.shapes import polygons, reprojected, union

DEFAULT_MIN_SCORE = 0.3


@dataclass
class DetectionInput:
    """Where to look. For an online layer, `download` is to be fetched into `pixels` before the engine starts."""

    raster: RasterArguments
    download: Download | None = None
    pixels: Path | None = None
    area_file: Path | None = None

    @property
    def area_arguments(self) -> list[str]:
        return ["--area", str(self.area_file)] if self.area_file else []

    def remove_area_file(self) -> None:
        if self.area_file:
            self.area_file.unlink(missing_ok=True)


def prepare_input(layer: QgsRasterLayer, area: QgsGeometry | None, gsd_m: float | None, output: Path) -> DetectionInput:
    """The files go beside `output`. With no `gsd_m`, the resolution is the one that suits the model."""
    if is_online(layer):
        pixels = unused_path(output.parent, f"{output.stem}-imagery", ".tif")
        download = plan_download(layer, area, gsd_m or DEFAULT_GSD_M)
        prepared = DetectionInput(RasterArguments([str(pixels)]), download, pixels)
    else:
        prepared = DetectionInput(raster_arguments(layer))
        if gsd_m:
            prepared.raster.arguments.extend(["--gsd", str(gsd_m)])
    output.parent.mkdir(parents=True, exist_ok=True)
    if area is not None:
        prepared.area_file = unused_path(output.parent, f"{output.stem}-area", ".gpkg")
        _write_area(area, layer.crs(), prepared.area_file)
    return prepared


def filter_arguments(min_score: float, classes: str) -> list[str]:
    """Boxes just under the minimum are kept as candidates, for the sweep to offer."""
    scores = ["--min-score", f"{min_score:g}", "--candidate-score", f"{min(0.1, min_score):g}"]
    return scores + (["--classes", classes] if classes else [])


def area_on(layer: QgsRasterLayer, shapes: list[QgsGeometry], crs: QgsCoordinateReferenceSystem) -> QgsGeometry:
    """The part of `shapes`, which are in `crs`, that lies on the layer."""
    title = layer_title(layer)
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
            raise Refusal(f"The area has no place in the CRS of “{title}”. Choose a smaller one.") from error
    area = area.makeValid().intersection(QgsGeometry.fromRect(layer.extent()))
    parts = polygons(area)
    if not parts:
        raise Refusal(f"The area lies outside “{title}”. Move the map to the imagery, or choose another area.")
    return QgsGeometry.collectGeometry(parts)


def _write_area(area: QgsGeometry, crs: QgsCoordinateReferenceSystem, path: Path) -> None:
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
