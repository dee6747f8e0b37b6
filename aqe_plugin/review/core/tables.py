"""Reading and changing rows, with a record of each change from which it can be undone."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from qgis.core import QgsRectangle

from aqe_plugin.review.core.geopackage import envelope, near
from aqe_plugin.review.core.records import Row


class Edit(NamedTuple):
    """One row before and after; None where it does not exist."""

    table: str
    before: Row | None
    after: Row | None

    def reversed(self) -> Edit:
        return Edit(self.table, self.after, self.before)


class Tables:
    """Values reach SQL as parameters only, and names are quoted."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.edits: list[Edit] = []

    def rows(self, table: str, where: str = "1", values: Iterable[Any] = ()) -> Iterator[Row]:
        return map(dict, self.database.execute(f"SELECT * FROM {table} WHERE {where}", tuple(values)))  # nosec B608

    def row(self, table: str, fid: int) -> Row | None:
        return next(self.rows(table, "fid = ?", [fid]), None)

    def near(self, table: str, bounds: QgsRectangle) -> list[Row]:
        return list(self.rows(table, *near(table, bounds)))

    def insert(self, table: str, values: Row) -> Row:
        columns, marks = ", ".join(map(quoted, values)), ", ".join("?" * len(values))
        sql = f"INSERT INTO {table} ({columns}) VALUES ({marks})"  # nosec B608
        row = {"fid": self.database.execute(sql, list(values.values())).lastrowid, **values}
        self._record(Edit(table, None, row))
        return row

    def update(self, table: str, row: Row, values: Row) -> Row:
        changed = {field: value for field, value in values.items() if field in row and row[field] != value}
        if changed:
            columns = ", ".join(f"{quoted(field)} = ?" for field in changed)
            self.database.execute(f"UPDATE {table} SET {columns} WHERE fid = ?", [*changed.values(), row["fid"]])  # nosec B608
            self._record(Edit(table, row, {**row, **changed}))
        return {**row, **changed}

    def delete(self, table: str, row: Row) -> None:
        self.database.execute(f"DELETE FROM {table} WHERE fid = ?", [row["fid"]])  # nosec B608
        self._record(Edit(table, row, None))

    def replay(self, edit: Edit) -> None:
        """Make an edit again, touching only the fields that it changed."""
        table, before, after = edit
        row = self.row(table, (before or after or {})["fid"])
        if after is None:
            if row:
                self.delete(table, row)
        elif row is None:
            self.insert(table, after)
        else:
            self.update(table, row, dict(after.items() - (before or {}).items()))

    def _record(self, edit: Edit) -> None:
        self.edits.append(edit)
        if edit.after and edit.after.get("geom"):
            # "Zoom to layer" reads the extent from here.
            self.database.execute(
                "UPDATE gpkg_contents SET min_x = min(min_x, ?), max_x = max(max_x, ?), min_y = min(min_y, ?), "
                "max_y = max(max_y, ?) WHERE table_name = ?",
                [*envelope(edit.after["geom"]), edit.table],
            )


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
