"""The rows of a review GeoPackage, as docs/formats.md describes them."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from qgis.core import QgsGeometry

from aqe_plugin.aqe_contract.addresses import file_name, redacted
from aqe_plugin.aqe_contract.classes import class_key, searched_classes
from aqe_plugin.aqe_contract.confidence import DEFAULT_SCALING
from aqe_plugin.aqe_contract.schema import BOX_COLUMNS
from aqe_plugin.review.store.geopackage import from_blob

Row = dict[str, Any]


class Edit(NamedTuple):
    """One row before and after; None where it does not exist."""

    table: str
    before: Row | None
    after: Row | None

    @property
    def row(self) -> Row:
        """The row as it was last seen."""
        return self.after or self.before or {}

    def reversed(self) -> Edit:
        return Edit(self.table, self.after, self.before)


@dataclass(frozen=True)
class Detection:
    """A row of `detections` or of `candidates`, as it was when it was read."""

    table: str
    row: Row

    @property
    def fid(self) -> int:
        return self.row["fid"]

    @property
    def class_name(self) -> str:
        return self.row["class"] or ""

    @property
    def status(self) -> str:
        return self.row["status"]

    @property
    def is_drawn(self) -> bool:
        """Whether the box is the analyst's own, and not a model's."""
        return self.row["score"] is None

    @property
    def geometry(self) -> QgsGeometry:
        return from_blob(self.row["geom"])

    def values(self) -> Row:
        return {column: self.row.get(column) for column in BOX_COLUMNS}


@dataclass(frozen=True)
class RunRecord:
    """A row of `runs`. `source` holds no secret, even where the file of an earlier release does."""

    number: int
    source: str
    relative_source: str | None
    date: str | None
    checksum: str | None
    bands: list[int]
    stretch: list[list[float]] | None
    gamma: float
    crs: str | None
    gsd_m: float | None
    searched_classes: list[str]
    classes: list[str]
    round_classes: frozenset[str]
    near_square_ratio: float
    error_curve: list[list[float]]
    scalings: dict[str, tuple[float, float]]
    imagery_key: int
    """Differs between runs that saw other pixels."""

    @classmethod
    def from_row(cls, row: Row) -> RunRecord:
        card = json.loads(row["card"])
        view = json.loads(row["view"])
        scalings = ((entry["name"], entry.get("confidence", DEFAULT_SCALING)) for entry in card["classes"])
        imagery = json.dumps([row["source"], view]).encode()
        return cls(
            number=row["run"],
            source=redacted(row["source"]),
            relative_source=row.get("relative_source"),
            date=row.get("date"),
            checksum=view.get("checksum"),
            bands=view["bands"],
            stretch=view["stretch"],
            gamma=view.get("gamma", 1.0),
            crs=view["crs"],
            gsd_m=view["gsd_m"],
            searched_classes=searched_classes(row["settings"], row["card"]),
            classes=[entry["name"] for entry in card["classes"]],
            round_classes=frozenset(entry["name"] for entry in card["classes"] if entry["round"]),
            near_square_ratio=card["near_square_ratio"],
            error_curve=card["error_curve"] or [],
            scalings={class_key(name): (float(slope), float(offset)) for name, (slope, offset) in scalings},
            imagery_key=int.from_bytes(hashlib.sha256(imagery).digest()[:8], "little"),
        )

    @property
    def file_name(self) -> str:
        return file_name(self.source)

    def shares_source(self, other: RunRecord) -> bool:
        """A source that is only a file's name stands for that file wherever it lies."""
        return self.source in (other.source, other.file_name) or other.source == self.file_name

    def scaling_of(self, class_name: str) -> tuple[float, float]:
        """Return the slope and offset that take a class's score to its confidence."""
        return self.scalings.get(class_key(class_name), DEFAULT_SCALING)

    def error_share(self, sigmas_deg: np.ndarray) -> np.ndarray:
        """Return the share of boxes with each σ whose angle is over 10° off. With no σ it is 0."""
        curve_deg, shares = np.transpose(self.error_curve or [[0.0, 0.0]])
        return np.where(np.isnan(sigmas_deg), 0, np.interp(sigmas_deg, curve_deg, shares))


def without_secrets(run: Row) -> Row:
    """Return a row of `runs` that is fit to be written. An earlier release stored addresses as they were typed."""
    settings = json.loads(run["settings"])
    settings |= {name: redacted(value) for name, value in settings.items() if isinstance(value, str)}
    return run | {"source": redacted(run["source"]), "settings": json.dumps(settings, separators=(",", ":"))}
