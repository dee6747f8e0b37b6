"""Running `aqe` in the tests' own process."""

import json

from click.testing import CliRunner

from aqe_engine.cli import main


def aqe(*arguments):
    """Run a command with --json, and return its exit status and its events. A traceback fails the test."""
    outcome = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    return outcome.exit_code, [json.loads(line) for line in outcome.stdout.splitlines()]


def succeeds(*arguments):
    """Return the result of a command that must work."""
    status, events = aqe(*arguments)
    assert (status, events[-1]["event"]) == (0, "result"), events
    return events[-1]


def fails(*arguments):
    """Return the message of a command that must be refused."""
    status, events = aqe(*arguments)
    assert (status, events[-1]["event"]) == (1, "error"), events
    return events[-1]["message"]
