"""Writing a copy of a review with other confidences."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

import shapely

from aqe_contract.blobs import wkb_of
from aqe_contract.migrations import upgrade
from aqe_engine.store.reader import reading
from aqe_engine.store.writer import relative_source


def copy_review(review: Path, copy: Path) -> None:
    """Copy a review as it stands, even while QGIS writes to it, and bring the copy up to this release's format."""
    with reading(review) as source, closing(_open(copy)) as database:
        source.backup(database)
        database.execute("PRAGMA journal_mode = DELETE")
        with database:
            upgrade(database)


def set_rasters(copy: Path, rasters: Mapping[int, str], home: Path) -> None:
    """Record the way to each run's raster from `home`, the folder that the copy is meant for."""
    ways = [(relative_source(raster, home), run) for run, raster in rasters.items()]
    with closing(_open(copy)) as database, database:
        database.executemany("UPDATE runs SET relative_source = ? WHERE run = ?", ways)


def set_confidences(copy: Path, layer: str, confidences: Iterable[tuple[float, int]]) -> None:
    """Write each confidence to the box whose fid follows it."""
    with closing(_open(copy)) as database, database:
        database.executemany(f"UPDATE {layer} SET confidence = ? WHERE fid = ?", confidences)  # nosec B608


def _open(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    # The triggers that keep the spatial index call these.
    database.create_function("ST_IsEmpty", 1, lambda blob: not blob or _shape(blob).is_empty)
    for side, name in enumerate(("ST_MinX", "ST_MinY", "ST_MaxX", "ST_MaxY")):
        database.create_function(name, 1, lambda blob, side=side: _shape(blob).bounds[side])
    return database


def _shape(blob: bytes) -> shapely.Geometry:
    return shapely.from_wkb(wkb_of(blob), on_invalid="fix")
