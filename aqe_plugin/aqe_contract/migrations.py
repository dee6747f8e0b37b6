"""The steps from each version of the review GeoPackage to the next."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Mapping

from .confidence import DEFAULT_SCALING, confidence
from .schema import CANDIDATES, DETECTIONS, FORMAT_VERSION, ORIGINALS, RUN_SHAPES, RUNS

Migration = Callable[[sqlite3.Connection], None]


def _to_version_2(database: sqlite3.Connection) -> None:
    """Give boxes a confidence, runs a date and a relative source, and both layers of boxes one count."""
    database.create_function("default_confidence", 1, _default_confidence)
    for table in (DETECTIONS, CANDIDATES, ORIGINALS):
        _add_column(database, table, "confidence", "REAL")
        database.execute(f"UPDATE {table} SET confidence = default_confidence(score)")  # nosec B608
    _add_column(database, RUNS, "date", "TEXT")
    _add_column(database, RUNS, "relative_source", "TEXT")

    counts = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name IN ('detections', 'candidates')"
    (last_fid,) = database.execute(counts).fetchone()
    database.execute("UPDATE candidates SET fid = fid + ?", [last_fid])
    database.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'candidates'", [2 * last_fid])


def _to_version_3(database: sqlite3.Connection) -> None:
    """Make room for a box's heading, automatic decision and finder, and for a run's ground."""
    for table in (DETECTIONS, CANDIDATES, ORIGINALS):
        _add_column(database, table, "heading_deg", "REAL")
        _add_column(database, table, "auto_decision", "TEXT")
        _add_column(database, table, "found_by", "TEXT")
    for name in RUN_SHAPES:
        _add_column(database, RUNS, name, "TEXT")


def _default_confidence(score: object) -> float | None:
    is_score = isinstance(score, float) and 0 <= score <= 1
    return round(confidence(score, *DEFAULT_SCALING), 4) if is_score else None


def _add_column(database: sqlite3.Connection, table: str, name: str, kind: str) -> None:
    """A field of that name that the analyst added keeps its values, under another."""
    taken = {column.lower() for (column,) in database.execute("SELECT name FROM pragma_table_info(?)", [table])}
    if name in taken:
        free = f"own_{name}"
        while free in taken:
            free = f"own_{free}"
        database.execute(f"ALTER TABLE {table} RENAME COLUMN {name} TO {free}")
    database.execute(f"ALTER TABLE {table} ADD COLUMN {name} {kind}")


MIGRATIONS: dict[int, Migration] = {2: _to_version_2, 3: _to_version_3}
"""By version, the step that leads to it from the one before. A step must not commit, which `executescript` does."""


def version_of(database: sqlite3.Connection) -> int:
    return database.execute("SELECT max(version) FROM aqe_format").fetchone()[0] or 1


def upgrade(
    database: sqlite3.Connection, newest: int = FORMAT_VERSION, migrations: Mapping[int, Migration] = MIGRATIONS
) -> None:
    """Take the steps that a review lacks. The database needs the functions that its spatial index calls."""
    for version in range(version_of(database) + 1, newest + 1):
        migrations[version](database)
    database.execute("UPDATE aqe_format SET version = ?", [newest])
