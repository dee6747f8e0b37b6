"""Where the plugin's own files lie, and where new results go."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from qgis.core import QgsProject
from qgis.PyQt.QtCore import QStandardPaths

_PACKAGE = Path(__file__).resolve().parent

# The zip holds metadata.txt and resources/ inside the package; a checkout holds them beside it.
ROOT = _PACKAGE if (_PACKAGE / "metadata.txt").exists() else _PACKAGE.parent
RESOURCES = ROOT / "resources"
SAMPLE = RESOURCES / "sample" / "rotterdam.tif"
ICON = RESOURCES / "icons" / "aqe.svg"


def results_folder() -> Path:
    """The project's folder or, while it has none, one among the user's documents."""
    documents = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    return Path(QgsProject.instance().homePath() or Path(documents, "AQE Detector"))


def partial_folder(output: Path) -> Path:
    """Where the engine keeps the progress of a run that has not ended."""
    return output.with_name(f"{output.name}.partial")


def unused_path(folder: Path, name: str, suffix: str = "") -> Path:
    """A path that nothing holds yet. `name` may be any text, such as a layer's title."""
    stem = re.sub(r"[^\w-]+", "-", name)[:60].strip("-") or "result"
    numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (folder / f"{stem}{number}{suffix}" for number in numbers)
    return next(path for path in paths if not path.exists() and not partial_folder(path).exists())
