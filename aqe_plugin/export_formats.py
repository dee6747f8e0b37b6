"""What a review can be exported as, in the panel and in Processing, and where the export goes."""

from __future__ import annotations

import csv
import io
from pathlib import Path

from qgis.core import QgsCoordinateReferenceSystem

from aqe_plugin.errors import Refusal
from aqe_plugin.paths import unused_path

VECTOR_FORMATS = {
    "GeoJSON": ".geojson",
    "GeoPackage": ".gpkg",
    "Shapefile": ".shp",
    "FlatGeobuf": ".fgb",
    "KML": ".kml",
    "CSV": ".csv",
}

ONLY_IN_DEGREES = ("GeoJSON", "KML")

TRAINING_FORMATS = {
    "Training chips, DOTA labels": "dota",
    "Training chips, YOLO-OBB labels": "yolo-obb",
    "Training chips, COCO labels": "coco",
}


def suggested_output(review: Path, format_name: str, folder: Path) -> Path:
    if format_name in VECTOR_FORMATS:
        return unused_path(folder, review.stem, VECTOR_FORMATS[format_name])
    return unused_path(folder, f"{review.stem}-{TRAINING_FORMATS[format_name]}")


def chosen_output(review: Path, format_name: str, typed: str) -> Path:
    """Chips go into a new folder, if need be inside the one named. A file gets its format's extension."""
    if not typed.strip():
        raise Refusal("Say where to save the export.")
    output = review.parent / Path(typed.strip()).expanduser()
    if format_name in TRAINING_FORMATS:
        return suggested_output(review, format_name, output) if output.is_dir() else output
    if output.suffix.lower() != VECTOR_FORMATS[format_name]:
        output = output.with_name(output.name + VECTOR_FORMATS[format_name])
    if output.exists() and output.samefile(review):
        raise Refusal("That is the review itself. Choose another name.")
    return output


def choice_arguments(
    *, reviewed: bool, classes: str, min_confidence: float, crs: QgsCoordinateReferenceSystem, centres: bool
) -> list[str]:
    """Return the arguments that choose the boxes to export, and their shape. An invalid `crs` means the review's."""
    arguments = ["--reviewed"] * reviewed + ["--centres"] * centres
    if classes:
        arguments += ["--classes", classes]
    if min_confidence:
        arguments += ["--min-confidence", f"{min_confidence:g}"]
    if crs.isValid():
        is_standard = crs.authid().startswith(("EPSG:", "ESRI:"))
        arguments += ["--crs", crs.authid() if is_standard else crs.toWkt(crs.WktVariant.WKT_PREFERRED)]
    return arguments


def with_commas(names: list[str]) -> str:
    """A name may itself hold a comma."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()
