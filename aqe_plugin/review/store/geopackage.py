"""A GeoPackage as the SQLite database that it is.

QGIS's providers cannot change two layers in one transaction, and freeze the window for five seconds on a locked file.
Connections are short, so that between decisions the file is whole and free for other programs.
"""

from __future__ import annotations

import sqlite3
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from threading import Event

import numpy as np
from qgis.core import QgsGeometry

from aqe_plugin.aqe_contract.blobs import wkb_of
from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.errors import Refusal

LOCK_WAIT_S = 0.1
# "GP", a version, flags and the CRS's id; then an envelope, whose size the flags give, and WKB.
_HEADER = struct.Struct("<2sBBi")
_ENVELOPE = struct.Struct("<4d")
_LITTLE_ENDIAN_WITH_ENVELOPE = 0b11
_EMPTY = 0b10000
_QUADRILATERAL = np.dtype([("start", "V40"), ("kind", "V13"), ("ring", "<f8", (5, 2))])
_ONE_RING_OF_FIVE = struct.pack("<BIII", 1, 3, 1, 5)
_REMEDIES = {
    "locked": "is locked by another program or by unsaved edits. Close or save those, and try again.",
    "readonly": "is read-only. Copy it to a folder that you can write to, and open the copy.",
    "unable to open": "cannot be opened. Check that it is still there, and that you may write to its folder.",
    "disk is full": "is on a full disk. Free some space, and try again.",
}


def to_blob(geometry: QgsGeometry, srs_id: int) -> bytes:
    bounds = geometry.boundingBox()
    envelope = _ENVELOPE.pack(bounds.xMinimum(), bounds.xMaximum(), bounds.yMinimum(), bounds.yMaximum())
    return _HEADER.pack(b"GP", 0, _LITTLE_ENDIAN_WITH_ENVELOPE, srs_id) + envelope + bytes(geometry.asWkb())


def from_blob(blob: bytes | None) -> QgsGeometry:
    geometry = QgsGeometry()
    if blob:
        geometry.fromWkb(wkb_of(blob))
    return geometry


def envelope(blob: bytes) -> tuple[float, ...]:
    """Return the least x, greatest x, least y and greatest y."""
    if blob[3] & 0b1111 == _LITTLE_ENDIAN_WITH_ENVELOPE:
        return _ENVELOPE.unpack_from(blob, _HEADER.size)
    bounds = from_blob(blob).boundingBox()
    return bounds.xMinimum(), bounds.xMaximum(), bounds.yMinimum(), bounds.yMaximum()


def centre(blob: bytes) -> tuple[float, float]:
    """Return the point by which a box belongs to an area."""
    west, east, south, north = envelope(blob)
    return (west + east) / 2, (south + north) / 2


def corners_of(blobs: Sequence[bytes | None]) -> np.ndarray:
    """Return (n, 4, 2): each box's corners, those of the smallest rectangle round another shape, or NaN for none."""
    whole = (
        blob if blob and len(blob) == _QUADRILATERAL.itemsize and blob[40:53] == _ONE_RING_OF_FIVE else _squared(blob)
        for blob in blobs
    )
    return np.frombuffer(b"".join(whole), _QUADRILATERAL)["ring"][:, :4].copy()


def _squared(blob: bytes | None) -> bytes:
    rectangle = from_blob(blob).orientedMinimumBoundingBox()[0]
    shape = np.zeros(1, _QUADRILATERAL)
    shape["ring"] = np.nan if rectangle.isEmpty() else [(point.x(), point.y()) for point in rectangle.asPolygon()[0]]
    return shape.tobytes()


@cache
def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def connect(path: Path, stop: Event | None = None) -> Iterator[sqlite3.Connection]:
    """Open an existing file. Setting `stop`, from any thread, breaks off the work with a Refusal."""
    with refusing(path), closing(open_database(path)) as database, interruptible(database, stop):
        yield database


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Put all the changes of a `with` block on disk, or none."""
    changes_before = database.total_changes
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield
        if database.total_changes > changes_before:
            database.execute("UPDATE gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now')")
    # QGIS may have the file in write-ahead mode, where a copy of the .gpkg alone would lack this change.
    database.execute("PRAGMA wal_checkpoint(PASSIVE)")


def open_database(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.create_function("class_key", 1, lambda name: class_key(name or ""))
    # The triggers that keep the spatial index call these.
    database.create_function("ST_IsEmpty", 1, lambda blob: not blob or bool(blob[3] & _EMPTY))
    for side, name in enumerate(("ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY")):
        database.create_function(name, 1, lambda blob, side=side: envelope(blob)[side])
    return database


@contextmanager
def interruptible(database: sqlite3.Connection, stop: Event | None) -> Iterator[None]:
    database.set_progress_handler(stop.is_set if stop else None, 20_000)
    try:
        yield
    finally:
        database.set_progress_handler(None, 0)


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn what SQLite finds wrong with a file into a Refusal. It would create a missing file, so that is refused."""
    try:
        if not path.is_file():
            raise sqlite3.OperationalError("unable to open")
        yield
    except sqlite3.DatabaseError as error:
        remedies = (remedy for cause, remedy in _REMEDIES.items() if cause in str(error))
        remedy = next(remedies, f"is damaged or is not a review ({error}). Choose a GeoPackage from AQE Detector.")
        raise Refusal(f"{path.name} {remedy}") from error
