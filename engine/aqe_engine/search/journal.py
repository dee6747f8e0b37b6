"""The findings of a job so far, on disk, so that a cancelled or killed run can go on to the same result."""

import sqlite3
from pathlib import Path

import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.search.finder import Findings


class Journal:
    """Keeps each batch's findings under its raster and its place in the plan. It also locks out a second run."""

    def __init__(self, path: Path, fingerprint: str, *, resume: bool) -> None:
        self._db = sqlite3.connect(path, timeout=0, isolation_level=None)
        try:
            self._db.executescript(
                """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS job (fingerprint TEXT);
                CREATE TABLE IF NOT EXISTS findings (raster, batch, detections, blanks, PRIMARY KEY (raster, batch));"""
            )
        except sqlite3.DatabaseError as error:
            self.close()
            raise AqeError(f"{path.parent} is in use by another run, or damaged ({error}).") from error
        earlier = self._db.execute("SELECT fingerprint FROM job").fetchone()
        if resume and earlier not in (None, (fingerprint,)):
            self.close()
            raise AqeError("The stopped run had other rasters, options or another model. Run again without --resume.")
        if not (resume and earlier):
            self._db.executescript("DELETE FROM findings; DELETE FROM job;")
            self._db.execute("INSERT INTO job VALUES (?)", (fingerprint,))

    def get(self, raster: str, batch: int) -> Findings | None:
        query = "SELECT detections, blanks FROM findings WHERE raster = ? AND batch = ?"
        row = self._db.execute(query, (raster, batch)).fetchone()
        return row and Findings(np.frombuffer(row[0], DETECTION), np.frombuffer(row[1], np.int64).reshape(-1, 4))

    def put(self, raster: str, batch: int, findings: Findings) -> None:
        row = (raster, batch, findings.detections.tobytes(), findings.blanks.astype(np.int64).tobytes())
        self._db.execute("INSERT OR IGNORE INTO findings VALUES (?, ?, ?, ?)", row)

    def is_empty(self) -> bool:
        return self._db.execute("SELECT 1 FROM findings LIMIT 1").fetchone() is None

    def close(self) -> None:
        self._db.close()
