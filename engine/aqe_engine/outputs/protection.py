"""What an output may replace. `--overwrite` replaces an earlier result, but never an input or a person's work."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyogrio

from aqe_contract import error_codes
from aqe_engine.errors import AqeError
from aqe_engine.outputs.vectors import DRIVERS
from aqe_engine.staging import in_use, refuse_unwritable, sidecars
from aqe_engine.store.queries import RESULTS, is_result, work_in_geopackage
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named

_SQLITE_MAGIC = b"SQLite format 3\0"


def check_output(path: Path, inputs: Iterable[str | Path | None] = (), *, overwrite: bool) -> None:
    """Raise, before any work is done, if `path` cannot be written or would destroy something."""
    _refuse_input(path, inputs)
    refuse_existing(path, overwrite=overwrite)
    refuse_unwritable(path)


def refuse_existing(path: Path, *, overwrite: bool) -> None:
    """Raise unless writing `path` would lose nothing, or only a result that the user has asked to replace."""
    if path.is_dir() and not any(path.iterdir()):
        return
    if overwrite:
        _refuse_work(path)
        return
    for each in (path, *sidecars(path)):
        if each.exists():
            message = f"{each} already exists. Choose another name, or pass --overwrite to replace it."
            raise AqeError(message, error_codes.OUTPUT_EXISTS)


def protected(path: Path, work: str) -> AqeError:
    message = f"{path} holds {work}, which --overwrite never replaces. Choose another name, or delete it yourself."
    return AqeError(message, error_codes.OUTPUT_PROTECTED)


def _refuse_input(path: Path, inputs: Iterable[str | Path | None]) -> None:
    names = [str(name) for name in inputs if name]
    # A name such as GPKG:city.gpkg:ortho holds its file's name between colons or quotes.
    names += [part for name in names for part in re.split(r'[":](?![\\/])|(?<=\w\w):|"', name) if part]
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in names):
        raise AqeError(
            f"{path} is one of the inputs. Choose another name for the output.", error_codes.OUTPUT_PROTECTED
        )


def _refuse_work(path: Path) -> None:
    if not path.is_file() or path.suffix.lower() not in DRIVERS:
        return
    with path.open("rb") as file:
        is_database = file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    if work := work_in_geopackage(path) if is_database else _work_in_vector_file(path):
        raise protected(path, work)
    if is_database and _is_open_elsewhere(path):
        raise in_use(path)


def _work_in_vector_file(path: Path) -> str | None:
    with suppress(*GDAL_FAILURES), plainly_named(path) as name:  # what GDAL cannot read holds no features to lose
        meta, fids, *_ = pyogrio.raw.read(name, max_features=1, read_geometry=False, return_fids=True)
        fields = {field.lower() for field in meta["fields"]}
        if path.suffix.lower() == ".kml":  # GDAL reads few of its fields, and adds some of its own
            is_ours = pyogrio.list_layers(name)[:, 0].tolist() in ([layer] for layer, *_ in RESULTS)
        else:
            is_ours = is_result(fields)
        if len(fids) and not is_ours:
            return "features or fields that AQE Detector did not write"
    return None


def _is_open_elsewhere(path: Path) -> bool:
    """A program that has a database open would go on writing to the old file, and lose all that it writes."""
    if os.name == "nt":
        return False  # Windows itself refuses to replace an open file
    import psutil

    real = str(path.resolve())
    processes = psutil.process_iter(["open_files"], ad_value=[])
    return any(file.path == real for process in processes for file in process.info["open_files"] or [])
