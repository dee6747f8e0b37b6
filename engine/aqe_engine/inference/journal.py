"""The results of a job so far, on disk, so that a cancelled or killed run can go on to the same result."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.inference.plan import TilePlan
from aqe_engine.inference.tile_detector import BatchResult
from aqe_engine.reporting import Reporter

JOURNAL = "journal.sqlite"


class Journal:
    """Keeps each batch's results under its plan and its place there."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def get(self, plan: TilePlan, batch: int) -> BatchResult | None:
        query = "SELECT detections, blanks FROM findings WHERE plan = ? AND batch = ?"
        row = self._db.execute(query, (plan.key, batch)).fetchone()
        return row and BatchResult(np.frombuffer(row[0], DETECTION), np.frombuffer(row[1], np.int64).reshape(-1, 4))

    def put(self, plan: TilePlan, batch: int, result: BatchResult) -> None:
        row = (plan.key, batch, result.detections.tobytes(), result.blanks.astype(np.int64).tobytes())
        self._db.execute("INSERT OR IGNORE INTO findings VALUES (?, ?, ?, ?)", row)

    def __len__(self) -> int:
        return self._db.execute("SELECT count(*) FROM findings").fetchone()[0]


@contextmanager
def keep_journal(folder: Path, job: str, report: Reporter, *, resume: bool, overwrite: bool) -> Iterator[Journal]:
    """Keep a journal in `folder`, which is left behind only by a stopped run that has something to resume.

    `job` describes all that the results depend on. While the journal is open, it locks out a second run.
    """
    folder.mkdir(parents=True, exist_ok=True)
    is_wanted = True
    try:
        with closing(sqlite3.connect(folder / JOURNAL, timeout=0, isolation_level=None)) as db:
            journal = _prepare(db, folder, job, resume, overwrite)
            if len(journal):
                report.note("Going on from where the stopped run ended.")
            elif resume:
                report.note("No stopped run has left anything to go on from, so this one starts afresh.")
            try:
                yield journal
                is_wanted = False
            finally:
                if is_wanted := is_wanted and len(journal) > 0:
                    report.note(f"The work so far is kept in {folder}. The same command with --resume goes on from it.")
    finally:
        if not is_wanted:
            shutil.rmtree(folder)


def _prepare(db: sqlite3.Connection, folder: Path, job: str, resume: bool, overwrite: bool) -> Journal:
    try:
        db.executescript(
            """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS job (fingerprint TEXT);
            CREATE TABLE IF NOT EXISTS findings (plan, batch, detections, blanks, PRIMARY KEY (plan, batch));"""
        )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise AqeError(f"Another run is writing to {folder}. Wait for it, or choose another name.") from error
        if isinstance(error, sqlite3.OperationalError):
            raise
        raise AqeError(f"The stopped run's work is damaged ({error}). Delete {folder} and run again.") from error
    journal = Journal(db)
    is_same_job = db.execute("SELECT fingerprint FROM job").fetchone() == (job,)
    if len(journal) and not is_same_job and (resume or not overwrite):
        raise AqeError(
            f"{folder} holds a stopped run that had other rasters, options or another model. "
            "Repeat that run's command with --resume, or pass --overwrite alone to start again."
        )
    if len(journal) and not (resume or overwrite):
        raise AqeError(f"{folder} holds a stopped run. Pass --resume to go on with it, or --overwrite to start again.")
    if not (resume and is_same_job):
        db.executescript("DELETE FROM findings; DELETE FROM job;")
        db.execute("INSERT INTO job VALUES (?)", (job,))
    return journal
