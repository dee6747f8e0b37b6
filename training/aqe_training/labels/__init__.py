"""Reading labelled imagery in any format, which is recognised from the files. docs/labels.md lists the formats."""

from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_engine.reporting import Reporter
from aqe_training.labels.folder import read_folder
from aqe_training.sample import LabelSet

__all__ = ["LabelSet", "read_labels"]


def read_labels(path: Path, report: Reporter) -> LabelSet:
    """Read a review, a polygon layer beside its raster, a labelled folder, or one label file."""
    if not path.exists():
        raise AqeError(f"There is no file or folder {path}.")
    return read_folder(path, report)
