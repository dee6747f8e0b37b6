"""Write a result out of sight and move it into place, so that a failure never leaves half of one."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aqe_engine.errors import AqeError


def refuse_existing(path: Path, *, overwrite: bool) -> None:
    """Raise unless writing `path` would lose nothing, or the user has asked for that."""
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    if path.exists() and not is_empty_folder and not overwrite:
        raise AqeError(f"{path} already exists. Choose another name, or pass --overwrite to replace it.")


def refuse_input(path: Path, inputs: Iterable[str | Path | None]) -> None:
    """Raise if `path` is one of a job's own inputs, which not even --overwrite may replace."""
    if path.resolve() in {Path(name).resolve() for name in inputs if name}:
        raise AqeError(f"{path} is one of the inputs. Choose another name for the output.")


@contextmanager
def staged(path: Path, workspace: Path | None = None) -> Iterator[Path]:
    """Yield a stand-in for `path`. On success it, and any sidecars written beside it, take their real places.

    If the stand-in is made a folder, its files join any that the real folder already holds. The stand-in lies beside
    `path`, or in a `workspace` on the same disk.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".aqe-", dir=workspace or path.parent) as folder:
        yield Path(folder) / path.name
        # SQLite would replay a replaced GeoPackage's log into the new one, and corrupt it.
        for suffix in ("-wal", "-shm", "-journal") if path.suffix.lower() == ".gpkg" else ():
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        for made in Path(folder).iterdir():
            target = path.with_name(made.name)
            if made.is_dir() and target.is_dir():
                shutil.copytree(made, target, copy_function=shutil.move, dirs_exist_ok=True)
            else:
                made.replace(target)
