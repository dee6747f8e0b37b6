"""Write a result out of sight and move it into place, so that a failure never leaves half of one."""

import errno
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from aqe_contract import error_codes
from aqe_engine.errors import AqeError

# What belongs to a file and would spoil its replacement: SQLite, for one, replays an old log into a new GeoPackage.
_SIDECARS = {
    ".gpkg": (".gpkg-wal", ".gpkg-shm", ".gpkg-journal"),
    ".shp": (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx"),
    ".tif": (".tif.ovr", ".tif.msk", ".tif.aux.xml"),
    ".tiff": (".tiff.ovr", ".tiff.msk", ".tiff.aux.xml"),
}
_SCRATCH_PREFIX = ".aqe-"
_LOCK = "lock"
_UNLOCKED_GRACE_S = 24 * 3600


def refuse_unwritable(path: Path) -> None:
    """Raise now, and not after hours of work, if nothing can be written where `path` belongs."""
    path = path.resolve()
    folder = next(parent for parent in path.parents if parent.exists())
    try:
        with _scratch_in(folder) as scratch:
            _try_names(path.relative_to(folder), scratch)
    except OSError as error:
        raise AqeError(f"Nothing can be written in {folder} ({error.strerror}). Choose another place.") from error
    _refuse_held(path)


@contextmanager
def staged(path: Path, workspace: Path | None = None) -> Iterator[Path]:
    """Yield a stand-in for `path`. On success it, and any sidecars written beside it, take their real places.

    If the stand-in is made a folder, its files join any that the real folder already holds. The stand-in lies beside
    `path`, or in a `workspace` on the same disk.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with _scratch_in(workspace or path.parent) as folder:
        yield folder / path.name
        _check_room(folder)
        _refuse_held(path)
        for sidecar in sidecars(path):
            sidecar.unlink(missing_ok=True)
        for made in folder.iterdir():
            target = path.with_name(made.name)
            if made.is_dir() and target.is_dir():
                shutil.copytree(made, target, copy_function=shutil.move, dirs_exist_ok=True)
            else:
                made.replace(target)


def in_use(path: Path) -> AqeError:
    message = f"{path} is open in another program. Close it there, or choose another name."
    return AqeError(message, error_codes.OUTPUT_PROTECTED)


@contextmanager
def _scratch_in(parent: Path) -> Iterator[Path]:
    """Not `tempfile`: on Windows it locks colleagues out of what is made inside, and hangs where it may not write."""
    _remove_abandoned(parent)
    folder = parent / f"{_SCRATCH_PREFIX}{secrets.token_hex(4)}"
    folder.mkdir()
    try:
        (folder / "files").mkdir()
        with _locking(folder):
            yield folder / "files"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locking(folder: Path) -> Iterator[bool]:
    """Yield whether a scratch folder's lock could be taken. SQLite's works on every system, and ends with a process."""
    with closing(sqlite3.connect(folder / _LOCK, timeout=0, isolation_level=None)) as lock:
        is_taken = False
        with suppress(sqlite3.DatabaseError):
            lock.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; "
                "PRAGMA user_version = 1;"
            )
            is_taken = True
        yield is_taken


def _remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders of killed runs. One whose lock is not written yet may have just been made."""
    for folder in parent.glob(_SCRATCH_PREFIX + 8 * "[0-9a-f]"):
        with suppress(OSError, sqlite3.DatabaseError):  # another user's, or one that its run has just removed
            if (folder / _LOCK).exists() and (folder / _LOCK).stat().st_size:
                with _locking(folder) as is_taken:
                    is_abandoned = is_taken
            else:
                is_abandoned = time.time() - folder.stat().st_mtime > _UNLOCKED_GRACE_S
            if is_abandoned:
                shutil.rmtree(folder)


def _try_names(names: Path, scratch: Path) -> None:
    """As folders, since on Windows a file named `12:30.csv` would be written, but as a hidden stream of a file `12`."""
    try:
        Path(f"{scratch}/{names}").mkdir(parents=True)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTDIR, errno.ENOENT):
            raise
        raise AqeError(f'This disk does not allow the name {names}. Shorten it, or leave out any of :?*"<>|') from error


def _refuse_held(path: Path) -> None:
    """Windows will not replace an open file, nor rename it to its own name, which tells before any part is lost."""
    for each in filter(Path.is_file, (path, *sidecars(path))):
        try:
            each.rename(each)
        except PermissionError as error:
            raise in_use(each) from error


def _check_room(folder: Path) -> None:
    """Several of GDAL's drivers say nothing when the disk fills and a file is cut short; but then it cannot grow."""
    for made in filter(Path.is_file, folder.iterdir()):
        with made.open("ab") as file:
            size = file.tell()
            file.write(bytes(2**16))
            file.truncate(size)


def sidecars(path: Path) -> list[Path]:
    return [path.with_suffix(suffix) for suffix in _SIDECARS.get(path.suffix.lower(), ())]
