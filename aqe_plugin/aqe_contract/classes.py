"""Class names, and the classes that checked ground is checked for."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

from .addresses import redacted
from .schema import EXAMPLES, NOT_DETECTED, REJECTED, ROUND_CLASSES, UNREVIEWED


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Return what two spellings of one class share: `Small vehicle`, `small_vehicle` and `small-vehicle` match."""
    return "-".join(name.casefold().replace("_", " ").split())


def searched_classes(settings: str, card: str) -> list[str]:
    """Return the classes that a run was asked for, as its model spells them, from the JSON in its row of `runs`."""
    known = [entry["name"] for entry in json.loads(card)["classes"]]
    asked = json.loads(settings).get("classes") or known
    return _among(known, asked)


def listed_classes(classes: Iterable[str]) -> str:
    """Return the field `classes` of ground that is checked for these."""
    return json.dumps(sorted(classes), ensure_ascii=False)


def round_classes(database: sqlite3.Connection) -> list[str]:
    """Return the classes that the analyst has declared round in a review."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [ROUND_CLASSES]).fetchall():
        return []
    return [name for (name,) in database.execute("SELECT class FROM round_classes WHERE class != ''")]


class _Run(NamedTuple):
    number: int
    raster: str
    known: list[str]
    asked: list[str]
    has_area: bool


class CheckedClasses:
    """The one reading of the field `classes` in a review's `checked_areas`. It needs the connection to stay open.

    A list means its classes. Null, and a list of every class that the model knows, mean "all that the analyst saw":
    the classes that the raster had been searched for by then, and those that the analyst labels unaided. A class that
    was never shown must not count, or its objects would be taught as background.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._is_search: dict[int, bool] = {}

    def of(self, text: str | None, run: int | None) -> frozenset[str]:
        """Return the classes of an area with these fields. Raise ValueError if `text` is not a list of names."""
        listed = _parse(text)
        runs = self._runs_until(run)
        known = [name for each in runs for name in each.known]
        if listed is not None and len(_among(known, listed)) < len(known):
            return frozenset(listed)

        names = self._labelled_by(run) if listed is None else listed
        searches = self._searches(runs)
        if not searches:
            return frozenset(_among(names, self._labelled_by(run)))
        unaided = set(names).difference(_among(names, known))
        return frozenset(_searched_everywhere(searches)).union(unaided)

    def was_searched(self, run: int) -> bool:
        """Tell whether a model had looked at this run's raster by then. In a review from `aqe new`, none has."""
        return bool(self._searches(self._runs_until(run)))

    def _runs_until(self, run: int | None) -> list[_Run]:
        own = self._runs.get(run or 0)
        if own is None:  # drawn with QGIS's own tools
            return list(self._runs.values())
        return [each for each in self._runs.values() if each.raster == own.raster and each.number <= own.number]

    def _searches(self, runs: list[_Run]) -> list[_Run]:
        for run in runs:
            if run.number not in self._is_search:
                self._is_search[run.number] = self._shows_a_search(run)
        return [run for run in runs if self._is_search[run.number]]

    def _shows_a_search(self, run: _Run) -> bool:
        if self._exists("SELECT 1 FROM unsearched WHERE run = ? AND reason = ?", run.number, NOT_DETECTED):
            return False
        if sum(each.raster == run.raster for each in self._runs.values()) == 1:
            return True
        # A merge takes that mark from an empty review, and then only a model's box tells a search from one.
        is_models = "run = ?"
        if self._exists("SELECT 1 FROM pragma_table_info('detections') WHERE name = 'found_by'"):
            is_models += f" AND found_by IS NOT '{EXAMPLES}'"
        if self._exists(f"SELECT 1 FROM detections WHERE {is_models} AND score IS NOT NULL", run.number):  # nosec B608
            return True
        return self._exists(f"SELECT 1 FROM candidates WHERE {is_models}", run.number)  # nosec B608

    def _labelled_by(self, run: int | None) -> list[str]:
        """Return the classes that the analyst has labelled, leaving out what later runs of the raster brought up."""
        earlier = self._runs_until(run)
        rasters = {each.raster for each in earlier}
        later = {each.number for each in self._runs.values() if each.raster in rasters}
        later -= {each.number for each in earlier}
        return [name for name, number in self._labelled if number not in later]

    def _exists(self, query: str, *values: object) -> bool:
        return self._database.execute(query + " LIMIT 1", values).fetchone() is not None

    @cached_property
    def _runs(self) -> dict[int, _Run]:
        rows = self._database.execute("SELECT run, source, settings, card FROM runs")
        return {
            run: _Run(
                number=run,
                raster=redacted(source),
                known=searched_classes("{}", card),
                asked=searched_classes(settings, card),
                has_area=bool(json.loads(settings).get("area")),
            )
            for run, source, settings, card in rows
        }

    @cached_property
    def _labelled(self) -> list[tuple[str, int | None]]:
        query = "SELECT DISTINCT class, run FROM detections WHERE coalesce(status, '') NOT IN (?, ?) AND class != ''"
        return [(name, run) for name, run in self._database.execute(query, [UNREVIEWED, REJECTED])]


def _searched_everywhere(searches: list[_Run]) -> list[str]:
    """Return the classes that were looked for wherever one of these runs looked.

    A review does not keep each run's area, so a class counts if every run asked for it, or one of the whole raster.
    """

    def covers(other: _Run, search: _Run) -> bool:
        return other is search or (other.raster == search.raster and not other.has_area)

    names = sorted({name for search in searches for name in search.asked})
    for search in searches:
        names = _among(names, (name for other in searches if covers(other, search) for name in other.asked))
    return names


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
