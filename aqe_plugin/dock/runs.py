"""Runs that have not yet reached their review, remembered so that they can even after QGIS was closed."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from qgis.core import QgsSettings

from aqe_plugin.paths import partial_folder
from aqe_plugin.review.core.lessons import is_untouched

_SETTING = "aqe_detector/runs"


@dataclass(frozen=True)
class Run:
    """`output` is `review` itself, or a fresh file to be merged into it."""

    arguments: list[str]
    output: str
    review: str
    layer_id: str
    area_file: str | None

    @property
    def awaits_merge(self) -> bool:
        """An output in which the analyst has begun to work is a review of its own."""
        return self.output != self.review and is_untouched(Path(self.output))

    @property
    def can_continue(self) -> bool:
        return partial_folder(Path(self.output)).is_dir() or self.awaits_merge

    def remember(self) -> None:
        _store([*(run for run in stopped_runs() if run != self), self])

    def forget(self) -> None:
        """Remove what only this run needed. Its output stays."""
        shutil.rmtree(partial_folder(Path(self.output)), ignore_errors=True)
        if self.area_file:
            Path(self.area_file).unlink(missing_ok=True)
        _store([run for run in stopped_runs() if run != self])

    def discard(self) -> None:
        if self.awaits_merge:
            Path(self.output).unlink()
        self.forget()


def stopped_runs() -> list[Run]:
    """The oldest first."""
    runs = (Run(**fields) for fields in json.loads(QgsSettings().value(_SETTING, "[]")))
    return [run for run in runs if run.can_continue]


def _store(runs: list[Run]) -> None:
    settings = QgsSettings()
    settings.setValue(_SETTING, json.dumps([asdict(run) for run in runs]))
    settings.sync()
