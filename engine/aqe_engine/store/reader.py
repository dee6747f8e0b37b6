"""Reading what a review GeoPackage records, without writing to it."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from aqe_contract import error_codes
from aqe_contract.addresses import file_name, locate, redacted
from aqe_contract.schema import FORMAT_VERSION
from aqe_engine.errors import AqeError, RasterError
from aqe_engine.imagery.checksum import is_same_imagery
from aqe_engine.imagery.scene import Scene
from aqe_engine.imagery.view import View
from aqe_engine.models.card import Card


class RecordedRun(NamedTuple):
    """One raster's search, as a review recorded it."""

    source: str
    view: View
    card: Card
    date: str | None


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a GeoPackage without writing to it, as QGIS may have it open."""
    # Not `Path.as_uri`, which names a network share's server as the URI's host; SQLite refuses that.
    uri = f"file:{quote(bytes(path), safe='')}?mode=ro"
    if not os.access(path.resolve().parent, os.W_OK) and not Path(f"{path.resolve()}-wal").exists():
        uri += "&immutable=1"  # or a file in write-ahead mode could not be read without making its log
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            yield database
    except sqlite3.DatabaseError as error:
        raise AqeError(f"{path} cannot be read as a GeoPackage: {error}.") from error


def query(path: Path, sql: str, *parameters: object) -> list[Any]:
    with reading(path) as database:
        return database.execute(sql, parameters).fetchall()


def is_review(path: Path) -> bool:
    return path.suffix.lower() == ".gpkg" and bool(query(path, "SELECT 1 FROM sqlite_master WHERE name = 'aqe_format'"))


def format_version(review: Path) -> int:
    return query(review, "SELECT max(version) FROM aqe_format")[0][0] or 1


def read_runs(path: Path) -> dict[int, RecordedRun]:
    """Return a review's runs by number, after checking that it is a review that this release can read."""
    if not path.is_file():
        raise AqeError(f"There is no file {path}.")
    if not is_review(path):
        raise AqeError(f"{path} is not a review made by AQE Detector. Name the .gpkg file that a detection wrote.")
    if (version := format_version(path)) > FORMAT_VERSION:
        raise AqeError(f"{path} is of format version {version}, from a newer AQE Detector. Upgrade to use it.")
    with reading(path) as database:
        database.row_factory = sqlite3.Row
        rows = [dict(row) for row in database.execute("SELECT * FROM runs")]
    try:
        return {
            row["run"]: RecordedRun(
                locate(row["source"], row.get("relative_source"), path),
                msgspec.json.decode(row["view"], type=View),
                msgspec.json.decode(row["card"], type=Card),
                row.get("date"),
            )
            for row in rows
        }
    except (KeyError, TypeError, RecursionError, msgspec.DecodeError) as error:
        raise AqeError(f"The table `runs` of {path} is damaged ({error}). Restore the file from a copy.") from error


def open_raster(review: Path, run: RecordedRun, named: Sequence[str] = ()) -> Scene:
    """Open the raster that a run searched, as it saw it. Rasters that the user has `named` are tried first."""
    name = file_name(run.source)
    namesakes = [raster for raster in named if file_name(raster) == name]
    # A raster of another name is taken only if its pixels prove it right.
    others = [raster for raster in named if raster not in namesakes and run.view.checksum]
    problems = []
    for raster in (*namesakes, run.source, *others):
        try:
            with Scene(raster, run.view) as scene:
                if not run.view.checksum or is_same_imagery(run.view.checksum, scene.checksum()):
                    return scene
            problems.append(f"{redacted(raster)} no longer has the pixels, or the place, that were reviewed.")
        except RasterError as error:
            problems.append(str(error))
    remedy = "Put it back or beside the review, or name it with --raster; an address needs its signature again."
    raise AqeError(f"{review.name} needs its raster. {problems[0]} {remedy}", error_codes.NEEDS_RASTER)
