"""`aqe standby`, which pays for the imports before the user clicks."""

import importlib
import json
import sys
from contextlib import suppress

import click

from aqe_engine.process import import_without_pandas


@click.command(hidden=True)
@click.pass_context
def standby(context: click.Context) -> None:
    """Load the libraries, then run the one command that arrives on standard input as a JSON list of arguments."""
    with suppress(ImportError):  # the command will meet it again, and can report it
        import_without_pandas()
        importlib.import_module("aqe_engine.jobs.detect")
        importlib.import_module("aqe_engine.backends.onnx_backend")
    if line := sys.stdin.buffer.readline().strip():
        context.find_root().command.main(json.loads(line), "aqe")
