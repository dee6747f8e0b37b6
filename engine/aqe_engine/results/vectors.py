"""A review's boxes in another vector format, streamed through GDAL."""

import warnings
from pathlib import Path

import pyogrio

from aqe_engine.errors import AqeError
from aqe_engine.geometry.ground import is_on_earth
from aqe_engine.results.record import GEOPACKAGE_OPTIONS
from aqe_engine.results.review_file import query

DRIVERS = {
    ".gpkg": "GPKG",
    ".geojson": "GeoJSON",
    ".json": "GeoJSON",
    ".fgb": "FlatGeobuf",
    ".shp": "ESRI Shapefile",
    ".kml": "KML",
    ".csv": "CSV",
}

_LAYER_OPTIONS = {
    "GeoJSON": {"RFC7946": "YES", "COORDINATE_PRECISION": "9"},
    "CSV": {"GEOMETRY": "AS_WKT", "WRITE_BOM": "YES"},
    "ESRI Shapefile": {"SPATIAL_INDEX": "YES"},
}
_FIELDS = "score, angle_quality, angle_sigma_deg, azimuth_deg, length_m, width_m, status, run"
_SHAPEFILE_FIELDS = (
    "score, angle_quality quality, angle_sigma_deg sigma_deg, azimuth_deg azimuth, length_m, width_m, status, run"
)
# Trimming all but slashes off the end of a path leaves its folder.
_RASTER_NAMES = (
    "SELECT run, substr(path, length(rtrim(path, replace(path, '/', ''))) + 1) AS raster "
    "FROM (SELECT run, replace(source, '\\', '/') AS path FROM runs)"
)


def driver_for(path: Path) -> str:
    if path.suffix.lower() not in DRIVERS:
        raise AqeError(f"{path.name} does not end in a known vector format: {', '.join(DRIVERS)}.")
    if path.suffix.lower() == ".shp" != path.suffix:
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


def boxes_sql(review: Path, driver: str = "GPKG") -> str:
    """Return the query for a review's boxes, less the rejected ones. Of several rasters, each names its own."""

    def text(field: str) -> str:
        # A spreadsheet would run a name that starts like a formula; an apostrophe keeps it text.
        guard = f"CASE WHEN substr({field}, 1, 1) IN ('=', '+', '-', '@', char(9), char(13)) THEN '''' ELSE '' END"
        return f"{guard} || {field} AS {field}" if driver == "CSV" else field

    fields, tables = f"{text('class')}, {_SHAPEFILE_FIELDS if driver == 'ESRI Shapefile' else _FIELDS}", "detections"
    if len(query(review, "SELECT DISTINCT source FROM runs LIMIT 2")) > 1:
        fields, tables = f"{fields}, {text('raster')}", f"{tables} LEFT JOIN ({_RASTER_NAMES}) USING (run)"
    return f"SELECT geom, {fields} FROM {tables} WHERE status IS NOT 'rejected'"  # nosec B608


def write_boxes(review: Path, path: Path) -> None:
    """Write a review's boxes, less the rejected ones, in the format that the extension of `path` names."""
    driver = driver_for(path)
    sql = boxes_sql(review, driver)
    with pyogrio.raw.open_arrow(review, sql=sql) as (meta, rows), warnings.catch_warnings(action="ignore"):
        check_can_hold(path, meta["crs"])
        pyogrio.raw.write_arrow(
            rows,
            path,
            layer="detections",
            driver=driver,
            geometry_name=meta["geometry_name"],
            geometry_type="Polygon",
            crs=meta["crs"],
            dataset_options=GEOPACKAGE_OPTIONS if driver == "GPKG" else None,
            layer_options=_LAYER_OPTIONS.get(driver),
        )
