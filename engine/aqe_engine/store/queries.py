"""What the engine asks of a review's boxes."""

import math
from pathlib import Path

from aqe_contract import changes, counts, schema
from aqe_contract.addresses import file_name
from aqe_contract.confidence import DEFAULT_SCALING
from aqe_contract.schema import BOX_FIELDS, REJECTED, Field
from aqe_engine.store.reader import format_version, is_review, query

_REVIEW_TABLES = {
    schema.DETECTIONS,
    schema.CANDIDATES,
    schema.ORIGINALS,
    schema.CHECKED_AREAS,
    schema.UNSEARCHED,
    schema.RUNS,
    schema.AUDITS,
    schema.AUDIT_CELLS,
    schema.ROUND_CLASSES,
    changes.CHANGE_DECISIONS,
    "aqe_format",
}
SHORT_NAMES = {field.name: field.short_name for field in BOX_FIELDS if field.short_name}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BOX_COLUMNS = {"fid", "raster", *schema.BOX_COLUMNS, *SHORT_NAMES.values()}

_SLOPE, _OFFSET = DEFAULT_SCALING
_DEFAULT_ODDS = f"power(score / (1.000001 - score), {_SLOPE}) * {math.exp(_OFFSET)}"
# The fields that a box has gained: the version that brought each, and what stands for it in an older review.
_NEWER_FIELDS = {
    "confidence": (2, f"round(1 - 1 / (1 + {_DEFAULT_ODDS}), 4)"),
    # GDAL takes a plain null for text, but reads the type of a column that a subquery names.
    "heading_deg": (3, "(SELECT azimuth_deg FROM originals WHERE 0)"),
    "auto_decision": (3, "CAST(NULL AS TEXT)"),
    "found_by": (3, "CAST(NULL AS TEXT)"),
}

# For each kind of result: its layer, the columns that it always has, and all that it may have.
RESULTS = (
    (schema.DETECTIONS, {"score", "status"}, {*_BOX_COLUMNS, "zone"}),
    (counts.LAYER, {"zone", "boxes", "searched"}, set(counts.COLUMNS)),
    (changes.CHANGES, {"change", "reason"}, set(changes.COLUMNS)),
)


def is_result(columns: set[str]) -> bool:
    """Tell whether a table with these columns is as AQE Detector wrote it."""
    return any(always <= columns <= {"fid", "geom", "wkt", *allowed} for _, always, allowed in RESULTS)


def count_boxes(review: Path) -> tuple[int, int]:
    """Return how many boxes stand, and how many are rejected."""
    ((total, rejected),) = query(review, "SELECT count(*), total(status = ?) FROM detections", REJECTED)
    return total - int(rejected), int(rejected)


def work_in_geopackage(path: Path) -> str | None:
    """Describe what the file holds that no run or export wrote."""
    tables = {name for (name,) in query(path, "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")}
    tables = {name for name in tables if not name.startswith(("gpkg_", "rtree_", "sqlite_"))}
    if is_review(path):
        ours = {table: set[str]() for table in _REVIEW_TABLES}
        ours[schema.DETECTIONS] = _BOX_COLUMNS - set(missing_fields(path))
    else:
        ours = {layer: {"fid", "geom", *allowed} for layer, _, allowed in RESULTS}
    if others := tables - set(ours):
        return f"other layers ({', '.join(sorted(others))})"
    for table in filter(ours.get, tables):
        columns = {name for (name,) in query(path, "SELECT name FROM pragma_table_info(?)", table)}
        if others := columns - ours[table]:
            return f"fields that someone added ({', '.join(sorted(others))})"
    if not is_review(path):
        return None
    has_decisions = query(path, "SELECT 1 FROM detections WHERE status IS NOT ? LIMIT 1", schema.UNREVIEWED)
    if changes.CHANGE_DECISIONS in tables:
        has_decisions += query(path, "SELECT 1 FROM change_decisions LIMIT 1")
    if has_decisions or query(path, "SELECT 1 FROM checked_areas LIMIT 1"):
        return "a review with decisions in it"
    # A run writes `runs` last, and GDAL dates every edit of a layer, also one made without the plugin.
    changed = dict(query(path, "SELECT table_name, last_change FROM gpkg_contents"))
    return "boxes that someone has edited" if changed[schema.DETECTIONS] > changed[schema.RUNS] else None


def missing_fields(review: Path) -> dict[str, str]:
    """Return the fields of a box that a review is too old to have, each with the SQL that stands for it."""
    version = format_version(review)
    return {name: stand_in for name, (since, stand_in) in _NEWER_FIELDS.items() if version < since}


def box_table(review: Path, layer: str) -> str:
    """Return what to select a layer of boxes from, so that it has this release's fields whatever the file's version."""
    missing = missing_fields(review)
    if not missing:
        return layer
    columns = [f"{missing[name]} AS {name}" if name in missing else name for name in ("fid", *schema.BOX_COLUMNS)]
    return f"(SELECT {', '.join(columns)} FROM {layer}) AS {layer}"  # nosec B608


def boxes_sql(review: Path, driver: str = "GPKG") -> str:
    """Return the query for a review's boxes, less the rejected ones. Of several rasters, each names its own."""
    columns = [_column(field, driver) for field in BOX_FIELDS]
    tables = box_table(review, schema.DETECTIONS)
    sources = dict(query(review, "SELECT run, source FROM runs"))
    if len(set(sources.values())) > 1:
        rows = ", ".join(f"({int(run)}, {_literal(file_name(source))})" for run, source in sources.items())
        tables += f" LEFT JOIN (SELECT column1 AS run, column2 AS raster FROM (VALUES {rows})) USING (run)"  # nosec B608
        columns.append(_column(Field("raster", str), driver))
    return f"SELECT geom, {', '.join(columns)} FROM {tables} WHERE status IS NOT '{REJECTED}'"  # nosec B608


def _column(field: Field, driver: str) -> str:
    if driver == "ESRI Shapefile" and field.short_name:
        return f"{field.name} AS {field.short_name}"
    if driver == "CSV" and field.type is str:
        # A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.
        is_formula = f"substr({field.name}, 1, 1) IN ({', '.join(map(_literal, FORMULA_STARTS))})"
        return f"CASE WHEN {is_formula} THEN '''' ELSE '' END || {field.name} AS {field.name}"
    return field.name


def _literal(text: str) -> str:
    """GDAL's queries take no parameters."""
    return "'" + text.replace("'", "''") + "'"
