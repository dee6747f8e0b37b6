"""A review's boxes in another vector format, streamed through GDAL."""

from pathlib import Path

import pyogrio

from aqe_contract.schema import DETECTIONS
from aqe_engine.errors import AqeError
from aqe_engine.geometry.ground import is_on_earth
from aqe_engine.store.queries import boxes_sql
from aqe_engine.store.writer import GEOPACKAGE_OPTIONS
from aqe_engine.vector_files import plainly_named

DRIVERS = {
    ".gpkg": "GPKG",
    ".geojson": "GeoJSON",
    ".json": "GeoJSON",
    ".fgb": "FlatGeobuf",
    ".shp": "ESRI Shapefile",
    ".kml": "KML",
    ".csv": "CSV",
}

LAYER_OPTIONS = {
    "GeoJSON": {"RFC7946": "YES", "COORDINATE_PRECISION": "9"},
    "CSV": {"GEOMETRY": "AS_WKT", "WRITE_BOM": "YES"},
    "ESRI Shapefile": {"SPATIAL_INDEX": "YES"},
}


def driver_for(path: Path) -> str:
    if path.suffix.lower() not in DRIVERS:
        raise AqeError(f"{path.name} does not end in a known vector format: {', '.join(DRIVERS)}.")
    if path.suffix.lower() == ".shp" and path.suffix != ".shp":
        raise AqeError(f"GDAL writes a shapefile's extensions in small letters. Name it {path.stem}.shp.")
    return DRIVERS[path.suffix.lower()]


def holds_only_degrees(path: Path) -> bool:
    return driver_for(path) in ("GeoJSON", "KML")


def check_can_hold(path: Path, crs: str | None) -> None:
    """Raise if the format would pass off coordinates in `crs` as longitude and latitude."""
    if holds_only_degrees(path) and not (crs and is_on_earth(crs)):
        raise AqeError(
            f"{path.name} can hold only longitude and latitude, and the raster is not georeferenced. "
            "Write its own coordinates to a .gpkg or .csv file, use --format dota, or name the raster's --crs."
        )


def write_boxes(review: Path, path: Path) -> None:
    """Write a review's boxes, less the rejected ones, in the format that the extension of `path` names."""
    driver = driver_for(path)
    with (
        plainly_named(review) as source,
        plainly_named(path) as target,
        pyogrio.raw.open_arrow(source, sql=boxes_sql(review, driver)) as (meta, rows),
    ):
        check_can_hold(path, meta["crs"])
        pyogrio.raw.write_arrow(
            rows,
            target,
            layer=DETECTIONS,
            driver=driver,
            geometry_name=meta["geometry_name"],
            geometry_type="Polygon",
            crs=meta["crs"],
            dataset_options=GEOPACKAGE_OPTIONS if driver == "GPKG" else None,
            layer_options=LAYER_OPTIONS.get(driver),
        )
