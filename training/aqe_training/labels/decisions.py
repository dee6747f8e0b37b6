"""What the analyst decided in a review, still in the review's own coordinates."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from aqe_contract.classes import CheckedClasses
from aqe_contract.schema import EXAMPLE_STATUSES, NOT_DETECTED, UNSEARCHED
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.store.queries import missing_fields
from aqe_engine.store.reader import RecordedRun, read_runs, reading
from aqe_training.labels.features import Features, read_features
from aqe_training.labels.vocabulary import Vocabulary

EXAMPLE, WRONG, UNKNOWN = range(3)

BOX = np.dtype([("geometry", object), ("run", "f8"), ("name", object), ("role", "i1"), ("heading_deg", "f8")])
"""An EXAMPLE is of its class, a WRONG box is not, and of an UNKNOWN one nothing is decided. Numbers may be NaN."""

AREA = np.dtype([("geometry", object), ("run", "f8"), ("classes", object)])


class Decisions(NamedTuple):
    runs: dict[int, RecordedRun]
    crs: str | None
    boxes: Array  # of BOX
    areas: Array  # of AREA
    known: tuple[str, ...]
    """The models' classes in their own order, and then those that the analyst added."""
    left_out: Counter[str]


def read_decisions(path: Path) -> Decisions:
    runs = read_runs(path)
    # Areas come first, so that a cell checked meanwhile is never seen without its boxes.
    checked = read_features(path, "checked_areas")
    found = read_features(path, "detections", ["class", "status", "run", "heading_deg"])
    # In an older review, a field of that name is the analyst's own.
    heading_deg = np.nan if "heading_deg" in missing_fields(path) else found.numbers("heading_deg")
    originals = read_features(path, "originals", ["class", "detection", "run"])
    listed = _checked_classes(path, checked)
    names = found.text("class")
    old_names = originals.text("class")
    statuses = found.text("status")
    others = {*names.tolist(), *old_names.tolist()}.union(*listed)
    vocabulary = Vocabulary(["", *(name for run in runs.values() for name in run.card.names), *sorted(others)])
    names = vocabulary.spelt(names)
    old_names = vocabulary.spelt(old_names)

    # The model's boxes all have a status, so one without was drawn with QGIS's own tools.
    is_example = np.isin(statuses, (*EXAMPLE_STATUSES, "")) & (names != "")
    roles = np.select([is_example, statuses == "rejected"], [EXAMPLE, WRONG], UNKNOWN)
    decided_as = dict(zip(found.fids[roles != UNKNOWN].tolist(), names[roles != UNKNOWN].tolist(), strict=True))
    now = [decided_as.get(fid, old) for fid, old in zip(originals.fields["detection"], old_names, strict=True)]
    reclassed = _table(BOX, originals.geometries, originals.fields["run"], old_names, WRONG, np.nan)[old_names != now]
    boxes = np.concatenate([_table(BOX, found.geometries, found.fields["run"], names, roles, heading_deg), reclassed])

    coverage = [frozenset(vocabulary.spelt(classes).tolist()) for classes in listed]
    left_out = Counter(
        {
            "unreviewed": int(((roles == UNKNOWN) & (names != "")).sum()),
            "rejected": int((roles == WRONG).sum()),
            "without a class": int(((roles == UNKNOWN) & (names == "")).sum()),
        }
    )
    areas = _table(AREA, _searched_part(path, checked, runs), checked.fields["run"], coverage)
    return Decisions(runs, found.crs, boxes, areas, vocabulary.classes[1:], +left_out)


def _table(dtype: np.dtype[Any], *columns: Any) -> Array:
    rows = np.zeros(len(columns[0]), dtype)
    for field, column in zip(dtype.names or (), columns, strict=True):
        rows[field] = column
    return rows


def _checked_classes(path: Path, areas: Features) -> list[frozenset[str]]:
    listed = []
    with reading(path) as database:
        rule = CheckedClasses(database)
        for text, run in zip(areas.text("classes").tolist(), areas.fields["run"].tolist(), strict=True):
            try:
                listed.append(rule.of(text, None if np.isnan(run) else int(run)))
            except ValueError as error:
                remedy = 'Give a list such as ["ship", "plane"], or null for all.'
                raise AqeError(f"{path}: a checked area has the classes {text[:80]!r}. {remedy}") from error
    return listed


def _searched_part(path: Path, areas: Features, runs: dict[int, RecordedRun]) -> Array:
    """Return the areas less the ground that no run of their raster searched, where the analyst was shown no boxes."""
    gaps = read_features(path, UNSEARCHED)
    is_gap = gaps.text("reason") != NOT_DETECTED
    geometries = areas.geometries.copy()
    for source in {run.source for run in runs.values()}:
        numbers = [number for number, run in runs.items() if run.source == source]
        own_gaps = gaps.geometries[is_gap & np.isin(gaps.fields["run"], numbers)]
        is_own = np.isin(areas.fields["run"], numbers)
        if len(own_gaps) and is_own.any():
            unsearched = shapely.union_all(shapely.make_valid(own_gaps))
            geometries[is_own] = shapely.make_valid(geometries[is_own]) - unsearched
    return geometries
