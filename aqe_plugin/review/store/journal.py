"""Undoing a change that is too large to remember row by row, such as a merge."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from aqe_plugin.aqe_contract.schema import (
    CANDIDATES,
    CHECKED_AREAS,
    DETECTIONS,
    ORIGINALS,
    RUNS,
    UNREVIEWED,
    UNSEARCHED,
)
from aqe_plugin.errors import Refusal
from aqe_plugin.review.store.geopackage import interruptible, open_database, quoted, refusing, transaction
from aqe_plugin.review.store.queries import column_names, has_note
from aqe_plugin.review.store.tables import Tables

_TABLES = (DETECTIONS, CANDIDATES, ORIGINALS, CHECKED_AREAS, UNSEARCHED, RUNS)


class Journal:
    """Keeps, for each table, the fids that one change touched and the rows that had them before.

    They lie in SQLite's unnamed database, which is on disk beyond a small cache and goes with the process, even a
    killed one. The review is attached to it only while it is being changed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = open_database("")
        weakref.finalize(self, self._database.close)

    @contextmanager
    def recording(self, stop: Event) -> Iterator[Tables]:
        """Make the changes of a `with` block in one transaction, and keep what they replace."""
        with self._writing(stop) as tables:
            for table in _TABLES:
                self._watch(table)
            yield tables
            for table in _TABLES:
                for event in ("INSERT", "UPDATE", "DELETE"):
                    self._database.execute(f"DROP TRIGGER {table}_{event}")

    def swap(self, stop: Event) -> None:
        """Exchange the kept rows for those in the review: this undoes the change, and the next time redoes it."""
        with self._writing(stop) as tables:
            if self._would_lose_work(tables):
                raise Refusal(
                    "That would lose a note or a decision that was made since with other tools, on a box that it "
                    "replaces. Clear that first, or leave the review as it is."
                )
            for table in _TABLES:
                # The analyst may have added or removed a field meanwhile.
                shared = set(column_names(tables, table)).intersection(column_names(tables, f"kept_{table}"))
                columns = ", ".join(map(quoted, shared))
                touched = f"review.{table} WHERE fid IN touched_{table}"
                for sql in (
                    f"CREATE TABLE outgoing AS SELECT * FROM {touched}",  # nosec B608
                    f"DELETE FROM {touched}",  # nosec B608
                    f"INSERT INTO review.{table} ({columns}) SELECT {columns} FROM kept_{table} ORDER BY fid",  # nosec B608
                    f"DELETE FROM kept_{table}",  # nosec B608
                    f"INSERT INTO kept_{table} ({columns}) SELECT {columns} FROM outgoing",  # nosec B608
                    "DROP TABLE outgoing",
                ):
                    self._database.execute(sql)

    def _would_lose_work(self, tables: Tables) -> bool:
        """A merge touches only unreviewed boxes without notes, so any other was edited outside the history."""
        where = f"fid IN touched_{DETECTIONS} AND (status IS NOT ? OR {has_note(tables)})"
        return any(tables.select(DETECTIONS, where, [UNREVIEWED]))

    def _watch(self, table: str) -> None:
        keep = (
            f"INSERT INTO kept_{table} SELECT * FROM review.{table} "  # nosec B608
            f"WHERE fid = OLD.fid AND OLD.fid NOT IN touched_{table}; "
            f"INSERT OR IGNORE INTO touched_{table} VALUES (OLD.fid);"
        )
        note = f"INSERT OR IGNORE INTO touched_{table} VALUES (NEW.fid);"
        for sql in (
            f"CREATE TABLE kept_{table} AS SELECT * FROM review.{table} WHERE 0",  # nosec B608
            f"CREATE TABLE touched_{table} (fid INTEGER PRIMARY KEY)",
            f"CREATE TEMP TRIGGER {table}_INSERT AFTER INSERT ON review.{table} BEGIN {note} END",
            f"CREATE TEMP TRIGGER {table}_UPDATE BEFORE UPDATE ON review.{table} BEGIN {keep} END",
            f"CREATE TEMP TRIGGER {table}_DELETE BEFORE DELETE ON review.{table} BEGIN {keep} END",
        ):
            self._database.execute(sql)

    @contextmanager
    def _writing(self, stop: Event) -> Iterator[Tables]:
        with refusing(self._path):
            self._database.execute("ATTACH ? AS review", [str(self._path)])
            try:
                with transaction(self._database), interruptible(self._database, stop):
                    yield Tables(self._database, records_edits=False)
            finally:
                self._database.execute("DETACH review")
