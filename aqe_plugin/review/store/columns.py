"""All of a review's boxes as arrays, and the few changes that touch them by the thousand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from aqe_plugin.aqe_contract.schema import BOX_COLUMNS, CANDIDATES, DETECTIONS, DROPPED, UNREVIEWED
from aqe_plugin.review.store.geopackage import corners_of
from aqe_plugin.review.store.queries import column_names
from aqe_plugin.review.store.tables import Tables, is_among

Columns = dict[str, Any]

_TEXTS = ("class", "status", "auto_decision")
_NUMBERS = ("run", "score", "confidence", "angle_sigma_deg", "length_m", "width_m")


def read_after(tables: Tables, table: str, fid: int, count: int) -> Columns:
    """Return the next so many boxes by fid."""
    return _read(tables, table, "fid > ? ORDER BY fid LIMIT ?", [fid, count])


def read_some(tables: Tables, table: str, fids: Iterable[int]) -> Columns:
    return _read(tables, table, is_among(fids), [])


def first_classes(tables: Tables) -> dict[int, str]:
    """Return, by fid, the class that the model gave each corrected box."""
    return dict(map(tuple, tables.database.execute("SELECT detection, class FROM originals WHERE class != ''")))


def set_confidences(tables: Tables, table: str, confidences: Iterable[tuple[float, int]]) -> None:
    """Write each confidence to the box whose fid follows it, unless that has been decided since."""
    sql = f"UPDATE {table} SET confidence = ? WHERE fid = ? AND status = '{UNREVIEWED}'"  # nosec B608
    tables.database.executemany(sql, confidences)


def mark(tables: Tables, table: str, fids: Sequence[int], decision: str) -> None:
    sql = f"UPDATE {table} SET auto_decision = ?1 WHERE fid = ?2 AND status = ?3 AND auto_decision IS NOT ?1"  # nosec B608
    tables.database.executemany(sql, ((decision, fid, UNREVIEWED) for fid in fids))


def drop(tables: Tables, fids: Sequence[int]) -> None:
    """Make candidates of these unreviewed detections."""
    columns = ", ".join(["fid", *(column for column in BOX_COLUMNS if column != "auto_decision")])
    source = f"FROM {DETECTIONS} WHERE fid = ? AND status = '{UNREVIEWED}'"
    for sql in (
        f"INSERT INTO {CANDIDATES} ({columns}, auto_decision) SELECT {columns}, '{DROPPED}' {source}",  # nosec B608
        f"DELETE {source}",
    ):
        tables.database.executemany(sql, zip(fids))


def _read(tables: Tables, table: str, where: str, values: Sequence[int]) -> Columns:
    """Texts come as tuples with None for null, and numbers as arrays with NaN."""
    # A read-only review of an earlier release lacks some fields.
    present = column_names(tables, table)
    kinds = dict.fromkeys(_TEXTS, "TEXT") | dict.fromkeys(_NUMBERS, "REAL")
    fields = ", ".join(f'CAST("{name}" AS {kind})' if name in present else "NULL" for name, kind in kinds.items())
    cursor = tables.database.cursor()
    cursor.row_factory = None
    rows = cursor.execute(f"SELECT fid, geom, {fields} FROM {table} WHERE {where}", values).fetchall()  # nosec B608
    fids, blobs, *others = zip(*rows) if rows else [()] * (2 + len(kinds))
    columns: Columns = dict(zip(kinds, others))
    columns |= {name: np.array(columns[name], float) for name in _NUMBERS}
    return columns | {"fid": np.array(fids, np.int64), "corners": corners_of(blobs)}
