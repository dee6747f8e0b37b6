"""Keeping pyogrio from taking a local path for a URI.

It drops all before a `!` and all after a `;`, so that `/maps/done!/cars.gpkg` would be written as `/cars.gpkg`.
"""

from pathlib import Path

import pyogrio.raw
import pyogrio.util

_as_uri = pyogrio.util.vsi_path


def keep_local_paths_whole() -> None:
    """From now on, pass any `Path` that is not in a zip to GDAL as it is. Text is still read as pyogrio reads it."""
    pyogrio.util.vsi_path = pyogrio.raw.vsi_path = _vsi_path


def _vsi_path(path: str | Path) -> str:
    is_local = isinstance(path, Path) and path.parent.is_dir() and path.suffix.lower() != ".zip"
    return str(path) if is_local else _as_uri(path)
