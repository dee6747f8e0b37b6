"""Write a result out of sight and move it into place, so that a failure never leaves half of one."""

import errno
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aqe_engine.errors import AqeError

# What belongs to a file and would spoil its replacement: SQLite, for one, replays an old log into a new GeoPackage.
_SIDECARS = {
    ".gpkg": (".gpkg-wal", ".gpkg-shm", ".gpkg-journal"),
    ".shp": (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx"),
    ".tif": (".tif.ovr", ".tif.msk", ".tif.aux.xml"),
    ".tiff": (".tiff.ovr", ".tiff.msk", ".tiff.aux.xml"),
}


def check_output(path: Path, inputs: Iterable[str | Path | None] = (), *, overwrite: bool) -> None:
    """Raise, before any work is done, if `path` cannot be written or would destroy something."""
    _refuse_input(path, inputs)
    refuse_existing(path, overwrite=overwrite)
    refuse_unwritable(path)


def refuse_existing(path: Path, *, overwrite: bool) -> None:
    """Raise unless writing `path` would lose nothing, or the user has asked for that."""
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    for each in () if overwrite or is_empty_folder else (path, *_sidecars(path)):
        if each.exists():
            raise AqeError(f"{each} already exists. Choose another name, or pass --overwrite to replace it.")


def _refuse_input(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise if `path` is one of a job's own inputs, which not even --overwrite may replace."""
    # A name such as GPKG:city.gpkg:ortho holds its file's name between colons or quotes.
    names = [
        part for name in inputs if name for part in (str(name), *re.split(r'[":](?![\\/])|(?<=\w\w):|"', str(name)))
    ]
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in names if name):
        raise AqeError(f"{path} is one of the inputs. Choose another name for the output.")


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
        for sidecar in _sidecars(path):
            sidecar.unlink(missing_ok=True)
        for made in folder.iterdir():
            target = path.with_name(made.name)
            if made.is_dir() and target.is_dir():
                shutil.copytree(made, target, copy_function=shutil.move, dirs_exist_ok=True)
            else:
                made.replace(target)


@contextmanager
def _scratch_in(parent: Path) -> Iterator[Path]:
    """Not `tempfile`: on Windows it locks colleagues out of what is made inside, and hangs where it may not write."""
    folder = parent / f".aqe-{secrets.token_hex(4)}"
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
    for each in filter(Path.is_file, (path, *_sidecars(path))):
        try:
            each.rename(each)
        except PermissionError as error:
            raise AqeError(f"{each} is open in another program. Close it there, or choose another name.") from error


def _check_room(folder: Path) -> None:
    """Several of GDAL's drivers say nothing when the disk fills and a file is cut short; but then it cannot grow."""
    for made in filter(Path.is_file, folder.iterdir()):
        with made.open("ab") as file:
            size = file.tell()
            file.write(bytes(2**16))
            file.truncate(size)


def _sidecars(path: Path) -> list[Path]:
    return [path.with_suffix(suffix) for suffix in _SIDECARS.get(path.suffix.lower(), ())]
