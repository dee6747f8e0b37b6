"""A search as the analyst describes it, turned into the engine's arguments and the files that they name."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from qgis.core import QgsGeometry, QgsRasterLayer

from aqe_plugin.imagery.area import write_area
from aqe_plugin.imagery.online import DEFAULT_GSD_M, Download, plan_download
from aqe_plugin.imagery.source import is_online, raster_arguments
from aqe_plugin.paths import unused_path


@dataclass
class Search:
    """Where to look. For an online layer, `download` is to be fetched into `pixels` before the engine starts."""

    arguments: list[str]
    download: Download | None = None
    pixels: Path | None = None
    area_file: Path | None = None

    @property
    def area_arguments(self) -> list[str]:
        return ["--area", str(self.area_file)] if self.area_file else []

    def remove_area_file(self) -> None:
        if self.area_file:
            self.area_file.unlink(missing_ok=True)


def prepare_search(layer: QgsRasterLayer, area: QgsGeometry | None, gsd_m: float | None, output: Path) -> Search:
    """The files go beside `output`. With no `gsd_m`, the resolution is the one that suits the model."""
    if is_online(layer):
        pixels = unused_path(output.parent, f"{output.stem}-imagery", ".tif")
        search = Search([str(pixels)], plan_download(layer, area, gsd_m or DEFAULT_GSD_M), pixels)
    else:
        search = Search(raster_arguments(layer) + (["--gsd", str(gsd_m)] if gsd_m else []))
    output.parent.mkdir(parents=True, exist_ok=True)
    if area is not None:
        search.area_file = unused_path(output.parent, f"{output.stem}-area", ".gpkg")
        write_area(area, layer.crs(), search.area_file)
    return search


def finding_arguments(min_score: float, classes: str) -> list[str]:
    """Boxes just under the minimum are kept as candidates, for the sweep to offer."""
    scores = ["--min-score", f"{min_score:g}", "--candidate-score", f"{min(0.1, min_score):g}"]
    return scores + (["--classes", classes] if classes else [])
