"""The events that a program reads."""

import json
from types import SimpleNamespace

from aqe_engine.cli import console


def test_progress_is_thinned_but_every_stage_starts_and_ends(capsys, monkeypatch):
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: 100.0))
    events = console.JsonConsole()
    for stage in ("Evaluating", "Preparing"):
        for done in range(4):
            events.progress(stage, done, 3)
    said = [(each["stage"], each["done"]) for each in map(json.loads, capsys.readouterr().out.splitlines())]
    assert said == [("Evaluating", 0), ("Evaluating", 3), ("Preparing", 0), ("Preparing", 3)]
