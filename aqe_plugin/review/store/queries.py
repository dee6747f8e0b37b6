"""Questions about all of a review's detections, answered in SQL because there may be half a million."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.finding import IS_OPEN_SUGGESTION
from aqe_plugin.aqe_contract.schema import BOX_COLUMNS, CANDIDATES, CHECKED_AREAS, DETECTIONS, REJECTED, UNREVIEWED
from aqe_plugin.review.store.geopackage import quoted
from aqe_plugin.review.store.records import Row
from aqe_plugin.review.store.tables import Tables

# A box that was drawn without the plugin has no status.
_IS_EXAMPLE = f"coalesce(status, '') NOT IN ('{UNREVIEWED}', '{REJECTED}') AND class != ''"


def count_standing(tables: Tables) -> Counter[str]:
    """Return the number of detections that are not rejected, by each spelling of a class."""
    sql = "SELECT class, count(*) FROM detections WHERE class != '' AND status IS NOT ? AND geom IS NOT NULL GROUP BY 1"
    return Counter(dict(map(tuple, tables.database.execute(sql, [REJECTED]))))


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


def of_class(tables: Tables, table: str, class_name: str) -> Iterator[Row]:
    return tables.select(table, "geom IS NOT NULL AND class_key(class) = ?", [class_key(class_name)])


def open_suggestions(tables: Tables, class_name: str) -> Iterator[Row]:
    return tables.select(CANDIDATES, f"{IS_OPEN_SUGGESTION} AND class_key(class) = ?", [class_key(class_name)])


def latest_drawn_class(tables: Tables) -> str | None:
    latest = next(tables.select(DETECTIONS, f"score IS NULL AND {_IS_EXAMPLE} ORDER BY fid DESC LIMIT 1"), None)
    return latest["class"] if latest else None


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
