"""Loading the engine without the libraries that it does not use."""

import importlib
import sys


def import_engine() -> None:
    """Import what a job needs, less pandas: pyogrio would load it unasked, which doubles a small job's time."""
    hidden = [name for name in ("pandas", "geopandas", "pyarrow") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("aqe_engine.job")
    finally:
        for name in hidden:
            del sys.modules[name]
