"""Handing a local file to pyogrio, which takes every path for a URI.

It drops all before a `!` and all after a `;`, so that `/maps/done!/cars.gpkg` would be written as `/cars.gpkg`.
"""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyogrio.errors
import pyogrio.util

GDAL_FAILURES = (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError)


@contextmanager
def plainly_named(path: Path) -> Iterator[Path]:
    """Yield `path`, or a stand-in if pyogrio would misread it. New files beside it then move beside `path`."""
    if pyogrio.util.vsi_path(path) == str(path) or path.suffix.lower() == ".zip":
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        stem = "".join("_" if letter in "!;?" else letter for letter in path.stem)
        link = os.symlink if os.name == "posix" else shutil.copyfile
        linked = []
        for part in path.absolute().parent.glob(f"{glob.escape(path.stem)}.*"):
            linked.append(Path(folder, stem + part.name.removeprefix(path.stem)))
            link(part, linked[-1])
        yield Path(folder, stem + path.suffix)
        for made in set(Path(folder).iterdir()).difference(linked):
            shutil.move(made, path.with_name(path.stem + made.name.removeprefix(stem)))
