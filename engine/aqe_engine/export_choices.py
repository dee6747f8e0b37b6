"""What the user can ask of an export of boxes."""

from __future__ import annotations

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from aqe_engine.errors import AqeError

if TYPE_CHECKING:
    import geopandas


@dataclass(frozen=True, kw_only=True)
class ExportChoices:
    """The options of `aqe export` and the keywords of `aqe_engine.read_boxes`; docs/commands.md describes each."""

    reviewed: bool = False
    classes: tuple[str, ...] = ()
    min_confidence: float = 0
    crs: str | None = None
    centres: bool = False
    zones: str | Path | geopandas.GeoDataFrame | None = None
    zone_field: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise AqeError(f"A confidence must be from 0 to 1, not {self.min_confidence}.")
        if self.zone_field and self.zones is None:
            raise AqeError(f"There are no zones to take the field {self.zone_field} from. Name their file too.")


def class_list(classes: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return class names, which may come as `a,b`."""
    names = next(csv.reader([classes]), []) if isinstance(classes, str) else classes or ()
    return tuple(name.strip() for name in names if name.strip())
