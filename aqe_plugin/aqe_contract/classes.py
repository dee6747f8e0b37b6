"""Class names, and the classes that checked ground is checked for."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from .schema import NOT_DETECTED, REJECTED, UNREVIEWED


def class_key(name: str) -> str:
    """Return what two spellings of one class share: `Small vehicle`, `small_vehicle` and `small-vehicle` match."""
    return "-".join(name.casefold().replace("_", " ").split())


def searched_classes(settings: str, card: str) -> list[str]:
    """Return the classes that a run was asked for, as its model spells them, from the JSON in its row of `runs`."""
    known = [entry["name"] for entry in json.loads(card)["classes"]]
    asked = json.loads(settings).get("classes") or known
    return _among(known, asked)


class _RunClasses(NamedTuple):
    source: str
    known: list[str]
    searched: list[str]


class CheckedClasses:
    """The one reading of the field `classes` in a review's `checked_areas`. It needs the connection to stay open.

    A list means its classes. Null, and a list of every class that the model knows, mean "all that the analyst saw":
    the classes that the raster had been searched for by then, and those that the analyst labels unaided. A class that
    was never shown must not count, or its objects would be taught as background.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def of(self, text: str | None, run: int | None) -> frozenset[str]:
        """Return the classes of an area with these fields. Raise ValueError if `text` is not a list of names."""
        listed = _parse(text)
        own = self._runs.get(run or 0)
        if own is None:  # drawn with QGIS's own tools
            runs = list(self._runs.values())
        else:
            runs = [each for number, each in self._runs.items() if each.source == own.source and number <= (run or 0)]
        known = [name for each in runs for name in each.known]
        if listed is not None and len(_among(known, listed)) < len(known):
            return frozenset(listed)

        searched = [name for each in runs for name in each.searched]
        candidates = self._labelled if listed is None else listed
        if searched:
            unaided = set(candidates).difference(_among(candidates, known))
        else:
            unaided = set(_among(candidates, self._labelled))
        return frozenset(searched).union(unaided)

    @cached_property
    def _runs(self) -> dict[int, _RunClasses]:
        rows = self._database.execute("SELECT run FROM unsearched WHERE reason = ?", [NOT_DETECTED])
        empty_runs = {run for (run,) in rows}
        runs = {}
        for run, source, settings, card in self._database.execute("SELECT run, source, settings, card FROM runs"):
            is_empty = run in empty_runs
            runs[run] = _RunClasses(
                source, searched_classes("{}", card), [] if is_empty else searched_classes(settings, card)
            )
        return runs

    @cached_property
    def _labelled(self) -> list[str]:
        query = "SELECT DISTINCT class FROM detections WHERE class != '' AND coalesce(status, '') NOT IN (?, ?)"
        return [name for (name,) in self._database.execute(query, [UNREVIEWED, REJECTED])]


def _parse(text: str | None) -> list[str] | None:
    try:
        listed = json.loads(text or "null")
    except (TypeError, RecursionError) as error:
        raise ValueError(text) from error
    if listed is not None and not (isinstance(listed, list) and all(isinstance(name, str) for name in listed)):
        raise ValueError(text)
    return listed


def _among(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return those of `names` that are also among `others`, however they are spelt there."""
    keys = set(map(class_key, others))
    return [name for name in names if class_key(name) in keys]
