"""Reading what a review GeoPackage records, without writing to it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from aqe_engine.errors import AqeError
from aqe_engine.imagery.view import View
from aqe_engine.models.card import Card

FORMAT_VERSION = 1


class Run(NamedTuple):
    """One raster's search, as a review recorded it."""

    source: str
    view: View
    card: Card


def query(path: Path, sql: str, *parameters: object) -> list[Any]:
    """Ask a GeoPackage without writing to it, as QGIS may have it open."""
    # Not `Path.as_uri`, which names a network share's server as the URI's host; SQLite refuses that.
    uri = f"file:{quote(bytes(path), safe='')}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as db:
            return db.execute(sql, parameters).fetchall()
    except sqlite3.DatabaseError as error:
        raise AqeError(f"{path} cannot be read as a GeoPackage: {error}.") from error


def is_review(path: Path) -> bool:
    return path.suffix.lower() == ".gpkg" and bool(query(path, "SELECT 1 FROM sqlite_master WHERE name = 'aqe_format'"))


def read_runs(path: Path) -> dict[int, Run]:
    """Return a review's runs by number, after checking that it is a review that this release can read."""
    if not path.is_file():
        raise AqeError(f"There is no file {path}.")
    if not is_review(path):
        raise AqeError(f"{path} is not a review made by AQE Detector. Name the .gpkg file that a detection wrote.")
    if newer := query(path, "SELECT version FROM aqe_format WHERE version > ?", FORMAT_VERSION):
        raise AqeError(f"{path} is of format version {newer[0][0]}, from a newer AQE Detector. Upgrade to use it.")
    rows = query(path, "SELECT run, source, view, card FROM runs")
    try:
        return {
            run: Run(_find(source, path), msgspec.json.decode(view, type=View), msgspec.json.decode(card, type=Card))
            for run, source, view, card in rows
        }
    except (TypeError, msgspec.DecodeError) as error:
        raise AqeError(f"The table `runs` of {path} is damaged ({error}). Restore the file from a copy.") from error


def _find(source: str, review: Path) -> str:
    beside = review.with_name(source.replace("\\", "/").rsplit("/", 1)[-1])
    return str(beside) if beside.exists() and not Path(source).exists() else source
