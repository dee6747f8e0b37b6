"""Starting quickly: `aqe standby` pays for the imports before the user clicks."""

import importlib
import json
import sys

import click


def import_engine() -> None:
    """Import what a job needs, less pandas: pyogrio would load it unasked, which doubles a small job's time."""
    hidden = [name for name in ("pandas", "geopandas", "pyarrow") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("aqe_engine.job")
    finally:
        for name in hidden:
            del sys.modules[name]


@click.command(hidden=True)
@click.pass_context
def standby(context: click.Context) -> None:
    """Load the libraries, then run the one command that arrives on standard input as a JSON list of arguments."""
    import_engine()
    importlib.import_module("aqe_engine.search.onnx_runner")
    if line := sys.stdin.buffer.readline().strip():
        context.find_root().command.main(json.loads(line), "aqe")
