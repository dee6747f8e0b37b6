"""A review as tables, for counting and exporting: its boxes, the ground that was checked, and the audits."""

import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import geopandas
import numpy as np
import pandas
import pyogrio
import shapely

from aqe_contract import schema
from aqe_contract.audit import BASELINE, EXPECTED_SQL
from aqe_contract.classes import CheckedClasses, class_key, searched_classes
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.polygons import known_crs
from aqe_engine.store.queries import box_table, boxes_sql
from aqe_engine.store.reader import RecordedRun, format_version, query, reading
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named

_DTYPES = {str: "str", float: "float64", int: "Int32"}


class Audit(NamedTuple):
    """`cells` were drawn, in this order and with these `chances`, from `population` cells that cover `ground`."""

    ground: shapely.Geometry
    classes: list[str]
    baseline: Array
    population: int
    cells: Array
    chances: Array


class RunGround(NamedTuple):
    """A raster's outline, and the part of it in which one run looked for its classes."""

    outline: shapely.Geometry
    area: shapely.Geometry
    classes: list[str]


class Searches(NamedTuple):
    """The runs of one raster, the classes that any of them looked for, and those that cover all their ground."""

    runs: list[int]
    classes: list[str]
    keys_everywhere: set[str]


def read_searches(review: Path, runs: dict[int, RecordedRun]) -> list[Searches]:
    by_raster = defaultdict(list)
    for number, run in runs.items():
        by_raster[run.source].append(number)
    with reading(review) as database:
        meaning = CheckedClasses(database)
        rows = database.execute("SELECT run, settings, card FROM runs").fetchall()
        asked = {run: searched_classes(settings, card) for run, settings, card in rows if meaning.was_searched(run)}
        return [
            Searches(
                runs=numbers,
                classes=[name for number in numbers for name in asked.get(number, ())],
                keys_everywhere=set(map(class_key, meaning.of(None, max(numbers)))),
            )
            for numbers in by_raster.values()
        ]


def read_run_grounds(review: Path) -> dict[int, RunGround]:
    """Return the ground of each run that has recorded it, which none did before format 3."""
    if format_version(review) < 3:
        return {}
    grounds = {}
    sql = "SELECT run, outline_wkt, coalesce(area_wkt, outline_wkt), settings, card FROM runs WHERE outline_wkt != ''"
    for run, outline, area, settings, card in query(review, sql):
        try:
            shapes = shapely.from_wkt([outline, area])
        except (shapely.errors.GEOSException, TypeError) as error:
            raise AqeError(f"The table `runs` of {review} is damaged. Restore the file from a copy.") from error
        grounds[run] = RunGround(shapes[0], shapes[1], searched_classes(settings, card))
    return grounds


def read_crs(review: Path) -> str | None:
    with plainly_named(review) as source:
        return known_crs(pyogrio.read_info(source, schema.DETECTIONS)["crs"])


def read_centres(review: Path) -> pandas.DataFrame:
    """Return `x`, `y`, `class`, `expected`, `is_candidate` and `is_decided` of every box that is not rejected."""
    parts = [
        f"SELECT (ST_MinX(geom) + ST_MaxX(geom)) / 2 AS x, (ST_MinY(geom) + ST_MaxY(geom)) / 2 AS y, class, "  # nosec B608
        f"{EXPECTED_SQL} AS expected, {int(layer == schema.CANDIDATES)} AS is_candidate, "
        f"status IS NOT '{schema.UNREVIEWED}' AS is_decided "
        f"FROM {box_table(review, layer)} WHERE status IS NOT '{schema.REJECTED}' AND class != ''"
        for layer in (schema.DETECTIONS, schema.CANDIDATES)
    ]
    types = {"x": float, "y": float, "expected": float, "is_candidate": bool, "is_decided": bool}
    return _read(review, " UNION ALL ".join(parts)).astype(types).dropna()


def read_standing_boxes(review: Path) -> geopandas.GeoDataFrame:
    """Return the boxes that are not rejected, with the fields of an export."""
    with plainly_named(review) as source:
        meta, _, shapes, columns = pyogrio.raw.read(source, sql=boxes_sql(review))
    fields = dict(zip(meta["fields"], columns, strict=True))
    # GDAL cannot tell the type of a computed column that has no values.
    types = {field.name: _DTYPES[field.type] for field in schema.BOX_FIELDS}
    return geopandas.GeoDataFrame(fields, geometry=shapely.from_wkb(shapes), crs=read_crs(review)).astype(types)


def read_unsearched(review: Path) -> pandas.DataFrame:
    return _read(review, "SELECT geom, reason, run FROM unsearched")


def read_checked(review: Path) -> dict[str, list[shapely.Geometry]]:
    """Return, by a class's key, the polygons in which every object of it is labelled."""
    checked = defaultdict(list)
    areas = _read(review, "SELECT geom, classes, coalesce(run, 0) AS run FROM checked_areas WHERE geom IS NOT NULL")
    with reading(review) as database:
        meaning = CheckedClasses(database)
        for listed, run, polygon in zip(areas["classes"], areas["run"], areas.get("geometry", ()), strict=True):
            try:
                names = meaning.of(None if pandas.isna(listed) else listed, int(run))
            except ValueError as error:
                raise AqeError(
                    f'{review} has a checked area whose `classes` is not a list such as ["ship"].'
                ) from error
            for name in names:
                checked[class_key(name)].append(polygon)
    return checked


def read_audits(review: Path) -> list[Audit]:
    """Return the audits, the oldest first. Their layers are there only once one has been begun."""
    if not query(review, "SELECT 1 FROM sqlite_master WHERE name = ?", schema.AUDITS):
        return []
    cells = _read(review, "SELECT geom, audit, chance FROM audit_cells ORDER BY audit, position")
    audits = []
    for row in _read(review, "SELECT geom, fid + 0 AS audit, classes, baseline, population FROM audits").itertuples():
        own = cells[cells["audit"] == row.audit]
        try:
            baseline = np.frombuffer(row.baseline or b"", BASELINE)
            classes = json.loads(row.classes)
        except (TypeError, ValueError) as error:
            raise AqeError(f"The layer `audits` of {review} is damaged. Restore the file from a copy.") from error
        audits.append(
            Audit(row.geometry, classes, baseline, row.population, own["geometry"].to_numpy(), own["chance"].to_numpy())
        )
    return audits


def _read(review: Path, sql: str) -> pandas.DataFrame:
    try:
        with plainly_named(review) as source:
            return pyogrio.read_dataframe(source, sql=sql, on_invalid="fix")
    except GDAL_FAILURES as error:
        raise AqeError(f"{review} is damaged ({error}). Restore the file from a copy.") from error
