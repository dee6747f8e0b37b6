"""Reading and changing rows, with a record of each change from which it can be undone."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import Any

from qgis.core import QgsRectangle

from aqe_plugin.aqe_contract.classes import CheckedClasses
from aqe_plugin.aqe_contract.schema import CANDIDATES, DETECTIONS, ORIGINALS, UNREVIEWED
from aqe_plugin.errors import Refusal
from aqe_plugin.review.store.geopackage import connect, envelope, quoted, transaction
from aqe_plugin.review.store.records import Detection, Edit, Row


@contextmanager
def reading(path: Path, stop: Event | None = None) -> Iterator[Tables]:
    with connect(path, stop) as database:
        yield Tables(database)


@contextmanager
def writing(path: Path) -> Iterator[Tables]:
    with connect(path) as database, transaction(database):
        yield Tables(database)


class Tables:
    """Values reach SQL as parameters only, and names are quoted. `database` is for the store's own modules."""

    def __init__(self, database: sqlite3.Connection, *, records_edits: bool = True) -> None:
        self.database = database
        self.edits: list[Edit] = []
        self._records_edits = records_edits

    def select(self, table: str, where: str, values: Iterable[Any] = ()) -> Iterator[Row]:
        """For the store's own modules: the rows that meet an SQL condition."""
        return map(dict, self.database.execute(f"SELECT * FROM {table} WHERE {where}", tuple(values)))  # nosec B608

    def rows(self, table: str, **equal: Any) -> Iterator[Row]:
        """Yield the rows whose fields have these values."""
        where = " AND ".join(f"{quoted(field)} = ?" for field in equal) or "1"
        return self.select(table, where, equal.values())

    def row(self, table: str, fid: int) -> Row | None:
        return next(self.rows(table, fid=fid), None)

    def rows_among(self, table: str, fids: Iterable[int]) -> Iterator[Row]:
        return self.select(table, is_among(fids))

    def near(self, table: str, bounds: QgsRectangle) -> list[Row]:
        return list(self.select(table, *meeting(table, bounds)))

    @cached_property
    def checked_classes(self) -> CheckedClasses:
        """It remembers what it has read, so use it before changing runs or labels."""
        return CheckedClasses(self.database)

    def classes_of(self, area: Row) -> frozenset[str]:
        """Return the classes that a row of `checked_areas` is checked for."""
        try:
            return self.checked_classes.of(area["classes"], area["run"])
        except ValueError as error:
            remedy = 'Make it a list such as ["ship"].'
            raise Refusal(f"The field “classes” of checked area {area['fid']} cannot be read. {remedy}") from error

    def add_table(self, table: str, columns: str) -> None:
        """Make a layer without geometry, unless it is there. `columns` is SQL."""
        self.database.execute(f"CREATE TABLE IF NOT EXISTS {table} (fid INTEGER PRIMARY KEY AUTOINCREMENT, {columns})")
        sql = "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier) VALUES (?, 'attributes', ?)"
        self.database.execute(sql, [table, table])

    def insert(self, table: str, values: Row) -> Row:
        columns = ", ".join(map(quoted, values))
        marks = ", ".join("?" * len(values))
        sql = f"INSERT INTO {table} ({columns}) VALUES ({marks})"  # nosec B608
        row = {"fid": self.database.execute(sql, list(values.values())).lastrowid, **values}
        self._record(Edit(table, None, row))
        return row

    def insert_box(self, table: str, values: Row, fid: int | None = None) -> Detection:
        """Add a detection or a candidate. It keeps `fid`, which is its identity, unless another box has that.

        New numbers come from one count for both layers, so that a box can go from one to the other.
        """
        if fid is None or self._is_taken(fid):
            query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name IN (?, ?)"
            (fid,) = self.database.execute(query, [DETECTIONS, CANDIDATES]).fetchone()
        return Detection(table, self.insert(table, values | {"fid": fid}))

    def update(self, table: str, row: Row, values: Row) -> Row:
        changed = {field: value for field, value in values.items() if field in row and row[field] != value}
        if changed:
            columns = ", ".join(f"{quoted(field)} = ?" for field in changed)
            self.database.execute(f"UPDATE {table} SET {columns} WHERE fid = ?", [*changed.values(), row["fid"]])  # nosec B608
            self._record(Edit(table, row, row | changed))
        return row | changed

    def delete(self, table: str, row: Row) -> None:
        self.database.execute(f"DELETE FROM {table} WHERE fid = ?", [row["fid"]])  # nosec B608
        self._record(Edit(table, row, None))

    def delete_unreviewed(self, runs: Collection[int], is_stale: Callable[[Detection], bool]) -> None:
        """Delete some of these runs' unreviewed boxes, without reading them into memory or recording the edits."""
        columns = ("fid", "geom", "class", "status", "run")
        self.database.create_function(
            "is_stale", -1, lambda table, *values: is_stale(Detection(table, dict(zip(columns, values))))
        )
        for table in (DETECTIONS, CANDIDATES):
            sql = f"DELETE FROM {table} WHERE run = ? AND status = ? AND is_stale(?, {', '.join(columns)})"  # nosec B608
            self.database.executemany(sql, [(run, UNREVIEWED, table) for run in runs])

    def replay(self, edit: Edit) -> None:
        """Make an edit again, touching only the fields that it changed."""
        table, before, after = edit
        row = self.row(table, edit.row["fid"])
        if after is None:
            if row:
                self.delete(table, row)
        elif row is None:
            self.insert(table, after)
        else:
            self.update(table, row, dict(after.items() - (before or {}).items()))

    def has_original(self, fid: int) -> bool:
        return fid in self._corrected

    def keep_original(self, values: Row, fid: int) -> None:
        self.insert(ORIGINALS, values | {"detection": fid})
        self._corrected.add(fid)

    def _is_taken(self, fid: int) -> bool:
        query = "SELECT 1 FROM detections WHERE fid = :fid UNION ALL SELECT 1 FROM candidates WHERE fid = :fid"
        return fid in self._corrected or bool(self.database.execute(query, {"fid": fid}).fetchall())

    @cached_property
    def _corrected(self) -> set[int]:
        """The numbers that `originals` refers to, even where another program has deleted the box."""
        return {fid for (fid,) in self.database.execute(f"SELECT detection FROM {ORIGINALS}")}  # nosec B608

    def _record(self, edit: Edit) -> None:
        if self._records_edits:
            self.edits.append(edit)
        if edit.after and edit.after.get("geom"):
            # "Zoom to layer" reads the extent from here.
            self.database.execute(
                "UPDATE gpkg_contents SET min_x = min(min_x, ?), max_x = max(max_x, ?), min_y = min(min_y, ?), "
                "max_y = max(max_y, ?) WHERE table_name = ?",
                [*envelope(edit.after["geom"]), edit.table],
            )


def is_among(fids: Iterable[int]) -> str:
    """Return an SQL condition. The numbers are written out, since they may be more than can be parameters."""
    return f"fid IN ({', '.join(str(int(fid)) for fid in fids)})"


def meeting(table: str, bounds: QgsRectangle) -> tuple[str, list[float]]:
    """Return an SQL condition, and its values, for the rows whose envelopes meet `bounds`."""
    index = f"SELECT id FROM rtree_{table}_geom WHERE maxx >= ? AND minx <= ? AND maxy >= ? AND miny <= ?"  # nosec B608
    return f"fid IN ({index})", [bounds.xMinimum(), bounds.xMaximum(), bounds.yMinimum(), bounds.yMaximum()]
