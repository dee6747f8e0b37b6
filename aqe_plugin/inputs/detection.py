"""A detection as the analyst describes it: the imagery, the area and the classes, as arguments and files."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from pathlib import Path

from qgis.core import QgsCoordinateTransformContext, QgsFeature, QgsFields, QgsRasterLayer, QgsVectorFileWriter

from aqe_plugin.errors import Refusal
from aqe_plugin.inputs.download import DEFAULT_GSD_M, Download, plan_download
from aqe_plugin.inputs.handover import Handover, may_need_handover, needs_handover
from aqe_plugin.inputs.imagery import Imagery, SearchArea
from aqe_plugin.inputs.rasters import (
    gdal_name,
    is_online,
    layer_title,
    reading_arguments,
    shared_credentials,
)
from aqe_plugin.inputs.saving import Pixels
from aqe_plugin.paths import unused_path

DEFAULT_MIN_SCORE = 0.3


@dataclass
class DetectionInput:
    """Where to look. `pixels` are to be saved before the engine starts, and `rasters` names their files."""

    rasters: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    credentials: dict[str, str] = field(default_factory=dict)
    pixels: list[Pixels] = field(default_factory=list)
    area_file: Path | None = None
    stand_in: Handover | None = None
    """A copy to search if the engine turns out to be unable to read the one raster."""

    @property
    def area_arguments(self) -> list[str]:
        return ["--area", str(self.area_file)] if self.area_file else []

    @property
    def notes(self) -> list[str]:
        copies = (each for each in self.pixels if isinstance(each, Handover))
        return [f"The engine cannot read “{copy.title}”, so QGIS copies it to {copy.path.name}." for copy in copies]

    def add(self, pixels: Pixels) -> None:
        self.pixels.append(pixels)
        self.rasters.append(str(pixels.path))

    def hand_over(self, complaint: str) -> bool:
        """Put the stand-in in the place of the raster that the engine complained of. Return False if there is none."""
        if self.stand_in is None:
            return False
        self.stand_in.if_unreadable = complaint
        self.rasters.clear()
        self.add(self.stand_in)
        self.stand_in = None
        return True

    def remove_area_file(self) -> None:
        if self.area_file:
            self.area_file.unlink(missing_ok=True)


def prepare_input(imagery: Imagery, area: SearchArea | None, gsd_m: float | None, output: Path) -> DetectionInput:
    """The files go beside `output`. With no `gsd_m`, the resolution is the one that suits the model."""
    imagery = imagery.opened()
    layer = imagery.only_layer
    if layer and is_online(layer):
        grid = plan_download(layer, area.on(layer) if area else None, gsd_m or DEFAULT_GSD_M)
        prepared = DetectionInput()
        prepared.add(Download(layer, grid, _pixels_path(output)))
    else:
        prepared = DetectionInput([str(imagery.folder)]) if imagery.folder else _of_layers(imagery, area, output)
        prepared.options += ["--gsd", str(gsd_m)] if gsd_m else []
    output.parent.mkdir(parents=True, exist_ok=True)
    if area is not None:
        prepared.area_file = unused_path(output.parent, f"{output.stem}-area", ".gpkg")
        write_area(area, prepared.area_file)
    return prepared


def date_arguments(text: str) -> list[str]:
    """Refuse a wrong date now, and not after a download. Without one, the engine takes the file's."""
    try:
        return ["--date", datetime.date.fromisoformat(text.strip()).isoformat()] if text.strip() else []
    except ValueError as error:
        raise Refusal(f"The date must be a year, month and day, such as 2026-03-31, not “{text}”.") from error


def filter_arguments(min_score: float, classes: str) -> list[str]:
    """Boxes just under the minimum are kept as candidates, for the sweep to offer."""
    scores = ["--min-score", f"{min_score:g}", "--candidate-score", f"{min(0.1, min_score):g}"]
    return scores + (["--classes", classes] if classes else [])


def _of_layers(imagery: Imagery, area: SearchArea | None, output: Path) -> DetectionInput:
    layers = imagery.layers
    prepared = DetectionInput(options=_shared_options(layers))
    for number, layer in enumerate(layers, 1):
        part = area.on(layer) if area else None
        if part is not None and part.isEmpty():
            continue
        if needs_handover(layer):
            prepared.add(Handover(layer, part, _pixels_path(output, f"{number}-" if len(layers) > 1 else "")))
            continue
        prepared.rasters.append(gdal_name(layer))
        if imagery.only_layer and may_need_handover(layer):
            prepared.stand_in = Handover(layer, part, _pixels_path(output))
    if not prepared.rasters:
        raise Refusal("The area lies outside the imagery. Move the map to it, or choose another area.")
    prepared.credentials = shared_credentials([layer for layer in layers if not needs_handover(layer)])
    return prepared


def _shared_options(layers: list[QgsRasterLayer]) -> list[str]:
    options = reading_arguments(layers[0])
    for layer in layers:
        if is_online(layer):
            raise Refusal(f"“{layer_title(layer)}” is an online layer, which is searched on its own. Leave it out.")
        if reading_arguments(layer) != options:
            raise Refusal(
                f"“{layer_title(layers[0])}” and “{layer_title(layer)}” are set to different bands or CRSs, and one "
                "search takes one of each. Set them alike, or search them one at a time."
            )
    return options


def _pixels_path(output: Path, prefix: str = "") -> Path:
    # The stem is cut here so that `unused_path` does not cut off what tells several copies apart.
    return unused_path(output.parent, f"{output.stem[:44]}-{prefix}imagery", ".tif")


def write_area(area: SearchArea, path: Path) -> None:
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerName = "area"
    options.layerOptions = ["SPATIAL_INDEX=NO"]
    context = QgsCoordinateTransformContext()
    writer = QgsVectorFileWriter.create(str(path), QgsFields(), area.geometry.wkbType(), area.crs, context, options)
    feature = QgsFeature()
    feature.setGeometry(area.geometry)
    if writer.hasError() or not writer.addFeature(feature):
        raise Refusal(f"{path} could not be written: {writer.errorMessage()}. Save the result in another folder.")
