"""Bringing the review of an earlier release up to this release's format."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path

from aqe_plugin.aqe_contract.schema import FORMAT_VERSION
from aqe_plugin.errors import Refusal
from aqe_plugin.review.store.geopackage import connect, transaction

Migration = Callable[[sqlite3.Connection], None]

MIGRATIONS: dict[int, Migration] = {}
"""By version, the step that leads to it from the one before. A step must not commit, which `executescript` does."""


def read_version(path: Path, newest: int = FORMAT_VERSION) -> int:
    """Return a review's format version, or refuse one that is newer than this release."""
    with connect(path) as database:
        version = _version(database)
    if version > newest:
        raise Refusal(
            f"{path.name} is of format version {version}, and this release reads version {newest}. "
            "Update the AQE Detector plugin."
        )
    return version


def migrate(path: Path, newest: int = FORMAT_VERSION, migrations: Mapping[int, Migration] = MIGRATIONS) -> None:
    """Take all the steps in one transaction. A file that is up to date is not written to."""
    if read_version(path, newest) == newest:
        return
    with connect(path) as database, transaction(database):
        # Read again, now that no other QGIS can be at the same work.
        for version in range(_version(database) + 1, newest + 1):
            migrations[version](database)
        database.execute("UPDATE aqe_format SET version = ?", [newest])


def _version(database: sqlite3.Connection) -> int:
    return database.execute("SELECT max(version) FROM aqe_format").fetchone()[0] or 1
