"""What labels reviews hold for training, as far as it is worth knowing before the engine is started.

The paths may also be folders or other labels, which are for the engine to judge.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aqe_plugin.aqe_contract.classes import class_key
from aqe_plugin.aqe_contract.schema import CHECKED_AREAS
from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.review import read_runs
from aqe_plugin.review.store import queries
from aqe_plugin.review.store.tables import reading


def is_untouched(path: Path) -> bool:
    """Tell whether this is a review in which nothing has been decided or checked."""
    with suppress(Refusal), reading(path) as tables:
        return not queries.has_decisions(tables)
    return False


def unchecked_new_classes(paths: Iterable[Path], known: Iterable[str]) -> dict[str, Path]:
    """Return the classes that retraining would leave out for want of checked ground, each with a review that has it."""
    labelled: dict[str, Path] = {}
    learnable = set(known)
    for path in paths:
        with suppress(Refusal), reading(path) as tables:
            # Refuses damaged runs, on which the reading of checked areas rests.
            read_runs(path)
            labelled |= dict.fromkeys(queries.labelled_classes(tables), path)
            for area in tables.rows(CHECKED_AREAS):
                learnable |= tables.classes_of(area)
    keys = set(map(class_key, learnable))
    return {name: path for name, path in sorted(labelled.items()) if class_key(name) not in keys}
