"""Questions about all of a review's detections, answered in SQL because there may be half a million."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import BOX_COLUMNS, CHECKED_AREAS, DETECTIONS, REJECTED, UNREVIEWED
from aqe_plugin.review.store.geopackage import centre, quoted
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import Tables, meeting
from aqe_plugin.shapes import Area

SIGMA = "angle_sigma_deg"
# A box that was drawn without the plugin has no status.
_IS_EXAMPLE = f"coalesce(status, '') NOT IN ('{UNREVIEWED}', '{REJECTED}') AND class != ''"


class Subset(NamedTuple):
    """Some of the detections. None means any place, class or status; `least_sigma_deg` of 0, any σ or none."""

    area: Area | None = None
    classes: Collection[str] | None = None
    status: str | None = None
    least_sigma_deg: float = 0.0


def count_boxes(tables: Tables, area: Area | None, bin_deg: float) -> Iterator[tuple[Row, int]]:
    """Yield how many detections share each class, status, run and bin of σ, which is given by its lower edge."""
    where, values = _in_area(tables, area)
    cursor = tables.database.cursor()
    cursor.row_factory = None
    sql = f"SELECT class, status, run, CAST({SIGMA} / ? AS INTEGER) * ? FROM detections WHERE {where}"  # nosec B608
    # Twice as fast as GROUP BY, which sorts every row.
    for group, boxes in Counter(cursor.execute(sql, [bin_deg, bin_deg, *values])).items():
        yield dict(zip(("class", "status", "run", SIGMA), group)), boxes


def read_columns(
    tables: Tables, subset: Subset, fields: Sequence[str], round_classes: Collection[str]
) -> dict[str, np.ndarray]:
    """Return `fid` and some numeric fields as arrays, with NaN for null and for the σ of a round class."""
    sigma = f"CASE WHEN class IN ({_marks(round_classes)}) THEN NULL ELSE {SIGMA} END"
    conditions: list[tuple[str, Sequence[Any]]] = []
    if subset.least_sigma_deg:
        conditions.append(("sigma >= ?", [subset.least_sigma_deg]))
    if subset.classes is not None:
        conditions.append((f"class IN ({_marks(subset.classes)})", list(subset.classes)))
    if subset.status is not None:
        conditions.append(("status = ?", [subset.status]))
    conditions.append(_in_area(tables, subset.area))
    where = " AND ".join(condition for condition, _ in conditions)
    values = [value for _, some in conditions for value in some]

    # Each column comes as one value, since each row fetched would take Python's lock from the window. Whole numbers
    # of billionths are several times quicker to write and to parse than fractions.
    columns = ["sigma" if field == SIGMA else quoted(field) for field in fields]
    texts = "".join(f", group_concat(coalesce(CAST({column} * 1e9 AS INTEGER), 'NaN'))" for column in columns)
    sql = f"SELECT group_concat(fid){texts} FROM (SELECT *, {sigma} AS sigma FROM detections) WHERE {where}"  # nosec B608
    fids, *billionths = tables.database.execute(sql, [*round_classes, *values]).fetchone()
    arrays = {field: _array(text, float) / 1e9 for field, text in zip(fields, billionths)}
    return {"fid": _array(fids, np.int64), **arrays}


def has_decisions(tables: Tables) -> bool:
    return any(tables.rows(CHECKED_AREAS)) or any(tables.select(DETECTIONS, "status IS NOT ?", [UNREVIEWED]))


def labelled_classes(tables: Tables) -> list[str]:
    """Return the classes of the boxes that the analyst vouches for."""
    return _classes(tables, _IS_EXAMPLE)


def drawn_classes(tables: Tables) -> list[str]:
    return _classes(tables, f"score IS NULL AND {_IS_EXAMPLE}")


def examples(tables: Tables, class_name: str) -> Iterator[Row]:
    """Yield the boxes that show what a class is, however they spell it."""
    return tables.select(DETECTIONS, f"{_IS_EXAMPLE} AND class_key(class) = ?", [class_key(class_name)])


def annotated(tables: Tables) -> set[int]:
    """Return the detections for which the analyst has filled in a field of their own, such as a note."""
    return {row["fid"] for row in tables.select(DETECTIONS, has_note(tables))}


def has_note(tables: Tables) -> str:
    """Return the SQL condition that a detection has a value in a field which is not the product's."""
    own_fields = set(column_names(tables, DETECTIONS)) - {"fid", *BOX_COLUMNS}
    return " OR ".join(f"{quoted(field)} != ''" for field in own_fields) or "0"


def column_names(tables: Tables, table: str) -> list[str]:
    return [name for (name,) in tables.database.execute("SELECT name FROM pragma_table_info(?)", [table])]


def last_fid(tables: Tables) -> int:
    return tables.database.execute("SELECT coalesce(max(fid), 0) FROM detections").fetchone()[0]


def added_after(tables: Tables, fid: int) -> list[Row]:
    return list(tables.select(DETECTIONS, "fid > ?", [fid]))


def spatial_reference(tables: Tables) -> tuple[int, str]:
    """Return the id and the name that the file gives its CRS."""
    return tables.database.execute(
        "SELECT srs_id, srs_name FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id) "
        "WHERE table_name = 'detections'"
    ).fetchone()


def _classes(tables: Tables, where: str) -> list[str]:
    return [name for (name,) in tables.database.execute(f"SELECT DISTINCT class FROM detections WHERE {where}")]  # nosec B608


def _in_area(tables: Tables, area: Area | None) -> tuple[str, list[float]]:
    if area is None:
        return "geom IS NOT NULL", []
    tables.database.create_function("in_area", 1, lambda blob: area.contains(*centre(blob)))
    nearby, bounds = meeting(DETECTIONS, area.geometry.boundingBox())
    return f"{nearby} AND in_area(geom)", bounds


def _marks(values: Collection[Any]) -> str:
    return ", ".join("?" * len(values))


def _array(text: str | None, dtype: type) -> np.ndarray:
    return np.array(json.loads(f"[{text or ''}]"), dtype)
