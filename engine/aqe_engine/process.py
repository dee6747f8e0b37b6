"""Settings that hold for a whole process. `aqe` makes them; a program that imports the engine keeps its own."""

import importlib
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aqe_engine.devices import cores

_BLOCK_CACHE_BYTES = max(2**28, 2**25 * min(cores(), 16))
"""With less, readers evict each other's blocks, and reading takes as long as the network."""

INTERRUPTED_STATUS = 130
_GRACE_S = 3

_is_ours = False


@contextmanager
def owning_process() -> Iterator[None]:
    """Let the engine size GDAL's cache, and hide the libraries' warnings about what it deals with in its own words."""
    global _is_ours
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(rasterio|pyogrio)\b")
        warnings.filterwarnings("ignore", "Dataset has no geotransform|The dataset's nodata attribute is shadowing")
        _is_ours = True
        try:
            yield
        finally:
            _is_ours = False


@contextmanager
def ending_on_interrupt(last_words: Callable[[], None]) -> Iterator[None]:
    """End the process soon after Ctrl-C, even while GDAL waits for a server and Python cannot raise anything.

    That is as safe as a kill: outputs are staged, and the journal is always whole.
    """
    has_ended = threading.Event()
    signals, writer = socket.socketpair()
    writer.setblocking(False)

    def watch() -> None:
        with signals:
            while numbers := signals.recv(64):
                if signal.SIGINT in numbers and not has_ended.wait(_GRACE_S):
                    last_words()
                    os._exit(INTERRUPTED_STATUS)

    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        has_ended.set()
        signal.set_wakeup_fd(before)
        writer.close()


def size_block_cache(extra_bytes: int = 0) -> None:
    """Give GDAL the cache that a search needs and no more, if the process is the engine's own."""
    if _is_ours:
        from rasterio.env import set_gdal_config

        set_gdal_config("GDAL_CACHEMAX", _BLOCK_CACHE_BYTES + extra_bytes)


def import_without_pandas() -> None:
    """Import pyogrio before it can find pandas. It would load that unasked, which adds half to a small job's time."""
    hidden = [name for name in ("pandas", "geopandas", "pyarrow") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("pyogrio")
    finally:
        for name in hidden:
            del sys.modules[name]


def restore_pandas() -> None:
    """Let pyogrio find pandas after all, as a process that stood by for any command needs if it is given tables."""
    compatibility = sys.modules.get("pyogrio._compat")
    if compatibility and not compatibility.HAS_GEOPANDAS:
        importlib.reload(compatibility)
        importlib.reload(sys.modules["pyogrio.geopandas"])
