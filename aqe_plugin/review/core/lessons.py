"""What reviews can teach, as far as it is worth knowing before the engine is started.

The paths may also be folders or other labels, which are for the engine to judge.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.geopackage import connect
from aqe_plugin.review.core.records import (
    CHECKED_AREAS,
    DETECTIONS,
    REJECTED,
    UNREVIEWED,
    Row,
    checked_classes,
    class_key,
)
from aqe_plugin.review.core.tables import Tables

_IS_EXAMPLE = f"class != '' AND coalesce(status, '') NOT IN ('{UNREVIEWED}', '{REJECTED}')"


def is_untouched(path: Path) -> bool:
    """Tell whether this is a review in which nothing has been decided or checked."""
    with suppress(Refusal), connect(path) as database:
        tables = Tables(database)
        return not any(tables.rows(CHECKED_AREAS)) and not any(tables.rows(DETECTIONS, "status IS NOT ?", [UNREVIEWED]))
    return False


def examples(tables: Tables, class_name: str) -> list[Row]:
    """Return the boxes that show what a class is."""
    return list(tables.rows(DETECTIONS, f"class = ? AND {_IS_EXAMPLE}", [class_name]))


def unchecked_new_classes(paths: Iterable[Path], known: Iterable[str]) -> dict[str, Path]:
    """Return the classes that retraining would leave out for want of checked ground, each with a review that has it."""
    labelled: dict[str, Path] = {}
    learnable = set(known)
    for path in paths:
        with suppress(Refusal), connect(path) as database:
            names = [name for (name,) in database.execute(f"SELECT DISTINCT class FROM detections WHERE {_IS_EXAMPLE}")]  # nosec B608
            labelled |= dict.fromkeys(names, path)
            for area in Tables(database).rows(CHECKED_AREAS):
                listed = checked_classes(area)
                learnable.update(names if listed is None else listed)
    keys = set(map(class_key, learnable))
    return {name: path for name, path in sorted(labelled.items()) if class_key(name) not in keys}
