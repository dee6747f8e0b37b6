"""Bringing the review of an earlier release up to this release's format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from aqe_plugin.aqe_contract.migrations import MIGRATIONS, Migration, upgrade, version_of
from aqe_plugin.aqe_contract.schema import FORMAT_VERSION
from aqe_plugin.errors import Refusal
from aqe_plugin.review.store.geopackage import connect, transaction


def read_version(path: Path, newest: int = FORMAT_VERSION) -> int:
    """Return a review's format version, or refuse one that is newer than this release."""
    with connect(path) as database:
        version = version_of(database)
    if version > newest:
        raise Refusal(
            f"{path.name} is of format version {version}, and this release reads version {newest}. "
            "Update the AQE Detector plugin."
        )
    return version


def migrate(path: Path, newest: int = FORMAT_VERSION, migrations: Mapping[int, Migration] = MIGRATIONS) -> None:
    """Take all the steps in one transaction. A file that is up to date is not written to.

    Nor is a read-only one, which can be looked at as it is.
    """
    if read_version(path, newest) == newest or not all(os.access(each, os.W_OK) for each in (path, path.parent)):
        return
    with connect(path) as database, transaction(database):
        # It reads the version again, now that no other QGIS can be at the same work.
        upgrade(database, newest, migrations)
