"""The results of a job so far, on disk, so that a cancelled or killed run can go on to the same result."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import DETECTION
from aqe_engine.inference.plan import TilePlan
from aqe_engine.inference.tile_detector import BatchResult
from aqe_engine.reporting import Reporter

JOURNAL = "journal.sqlite"
_DELIVERED = "delivered.json"

type FileState = tuple[str, int, int]


class Job(NamedTuple):
    """Digests of all that the results depend on."""

    settings: str
    inputs: str


class Journal:
    """Keeps each batch's results under its plan and its place there."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.has_failures = False
        """Set where the run has left a raster out, so that the journal outlives it."""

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
def keep_journal(folder: Path, job: Job, report: Reporter, *, resume: bool, overwrite: bool) -> Iterator[Journal]:
    """Keep a journal in `folder`, which is left behind only by a run that has something to resume.

    While the journal is open, it locks out a second run.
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
            except BaseException:
                if is_wanted := len(journal) > 0:
                    report.note(f"The work so far is kept in {folder}. The same command with --resume goes on from it.")
                raise
            is_wanted = journal.has_failures
    finally:
        if not is_wanted:
            shutil.rmtree(folder)


def note_delivery(folder: Path, states: list[FileState]) -> None:
    """Record the state of an output that lacks some rasters, which a resumed run may replace."""
    (folder / _DELIVERED).write_bytes(msgspec.json.encode(states))


def last_delivery(folder: Path) -> list[FileState] | None:
    """Return what `note_delivery` recorded, or None if the folder is not that of a run which ended with failures."""
    try:
        return msgspec.json.decode((folder / _DELIVERED).read_bytes(), type=list[FileState])
    except (OSError, msgspec.DecodeError):
        return None


def _prepare(db: sqlite3.Connection, folder: Path, job: Job, resume: bool, overwrite: bool) -> Journal:
    try:
        db.executescript(
            """PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            CREATE TABLE IF NOT EXISTS job (settings TEXT, inputs TEXT);
            CREATE TABLE IF NOT EXISTS findings (plan, batch, detections, blanks, PRIMARY KEY (plan, batch));"""
        )
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise AqeError(f"Another run is writing to {folder}. Wait for it, or choose another name.") from error
        if isinstance(error, sqlite3.OperationalError):
            raise
        raise AqeError(f"The stopped run's work is damaged ({error}). Delete {folder} and run again.") from error
    journal = Journal(db)
    recorded = db.execute("SELECT * FROM job").fetchone() or ("",)
    # After failures the inputs are meant to be mended. A plan's key tells whether its own raster is as it was.
    has_ended = last_delivery(folder) is not None
    is_same_job = recorded[0] == job.settings if has_ended else recorded == job
    overwrite = overwrite or has_ended
    if len(journal) and not is_same_job and (resume or not overwrite):
        raise AqeError(
            f"{folder} holds a stopped run that had other rasters, options or another model. "
            "Repeat that run's command with --resume, or pass --overwrite alone to start again."
        )
    if len(journal) and not (resume or overwrite):
        raise AqeError(f"{folder} holds a stopped run. Pass --resume to go on with it, or --overwrite to start again.")
    if not (resume and is_same_job):
        (folder / _DELIVERED).unlink(missing_ok=True)
        db.executescript("DELETE FROM findings; DROP TABLE job; CREATE TABLE job (settings TEXT, inputs TEXT);")
        db.execute("INSERT INTO job VALUES (?, ?)", job)
    return journal
