"""Where the plugin's own files lie."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# The zip holds metadata.txt and resources/ inside the package; a checkout holds them beside it.
ROOT = _PACKAGE if (_PACKAGE / "metadata.txt").exists() else _PACKAGE.parent
RESOURCES = ROOT / "resources"
SAMPLE = RESOURCES / "sample" / "rotterdam.tif"
ICON = RESOURCES / "icons" / "aqe.svg"
