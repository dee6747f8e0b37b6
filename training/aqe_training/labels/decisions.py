"""What the analyst decided in a review, still in the review's own coordinates."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.results.review_file import Run, query, read_runs
from aqe_training.labels.features import EXAMPLE_STATUSES, read_features
from aqe_training.labels.vocabulary import Vocabulary

EXAMPLE, WRONG, UNKNOWN = range(3)

BOX = np.dtype([("geometry", object), ("run", "f8"), ("name", object), ("role", "i1")])
"""An EXAMPLE is of its class, a WRONG box is not, and of an UNKNOWN one nothing is decided. `run` may be NaN."""

AREA = np.dtype([("geometry", object), ("run", "f8"), ("classes", object)])


class Decisions(NamedTuple):
    runs: dict[int, Run]
    crs: str | None
    boxes: Array  # of BOX
    areas: Array  # of AREA
    known: tuple[str, ...]
    """The models' classes in their own order, and then those that the analyst added."""
    left_out: Counter[str]


class _Settings(msgspec.Struct):
    classes: list[str] | None = None


def read_decisions(path: Path) -> Decisions:
    runs = read_runs(path)
    # Areas come first, so that a cell checked meanwhile is never seen without its boxes.
    checked = read_features(path, "checked_areas")
    found = read_features(path, "detections", ["class", "status", "run"])
    originals = read_features(path, "originals", ["class", "detection", "run"])
    listed = [_class_list(text, path) for text in checked.text("classes").tolist()]
    searched = {
        run: msgspec.json.decode(settings, type=_Settings).classes or runs[run].card.names
        for run, settings in query(path, "SELECT run, settings FROM runs")
    }
    names, old_names, statuses = found.text("class"), originals.text("class"), found.text("status")
    others = {*names.tolist(), *old_names.tolist()}.union(*filter(None, listed), *searched.values())
    vocabulary = Vocabulary(["", *(name for run in runs.values() for name in run.card.names), *sorted(others)])
    names, old_names = vocabulary.spelt(names), vocabulary.spelt(old_names)

    # The model's boxes all have a status, so one without was drawn with QGIS's own tools.
    is_example = np.isin(statuses, (*EXAMPLE_STATUSES, "")) & (names != "")
    roles = np.select([is_example, statuses == "rejected"], [EXAMPLE, WRONG], UNKNOWN)
    decided_as = dict(zip(found.fids[roles != UNKNOWN].tolist(), names[roles != UNKNOWN].tolist(), strict=True))
    now = [decided_as.get(fid, old) for fid, old in zip(originals.fields["detection"], old_names, strict=True)]
    reclassed = _table(BOX, originals.geometries, originals.fields["run"], old_names, WRONG)[old_names != now]
    boxes = np.concatenate([_table(BOX, found.geometries, found.fields["run"], names, roles), reclassed])

    # "All classes" leaves out those that a run did not search for, as the analyst was never shown them.
    labelled, any_run = set(names[is_example].tolist()), [name for each in searched.values() for name in each]
    coverage = [
        frozenset(vocabulary.spelt([*searched.get(run, any_run), *labelled] if classes is None else classes).tolist())
        for run, classes in zip(checked.fields["run"].tolist(), listed, strict=True)
    ]
    left_out = Counter(
        {
            "unreviewed": int(((roles == UNKNOWN) & (names != "")).sum()),
            "rejected": int((roles == WRONG).sum()),
            "without a class": int(((roles == UNKNOWN) & (names == "")).sum()),
        }
    )
    areas = _table(AREA, checked.geometries, checked.fields["run"], coverage)
    return Decisions(runs, found.crs, boxes, areas, vocabulary.classes[1:], +left_out)


def _table(dtype: np.dtype[Any], *columns: Any) -> Array:
    rows = np.zeros(len(columns[0]), dtype)
    for field, column in zip(dtype.names or (), columns, strict=True):
        rows[field] = column
    return rows


def _class_list(text: str, path: Path) -> list[str] | None:
    try:
        return msgspec.json.decode(text or "null", type=list[str] | None)
    except msgspec.DecodeError as error:
        raise AqeError(
            f'{path}: a checked area has the classes {text!r}. Give a list such as ["ship", "plane"], or null for all.'
        ) from error
