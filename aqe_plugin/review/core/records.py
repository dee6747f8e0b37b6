"""The rows of a review GeoPackage, as docs/formats.md describes them."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from qgis.core import QgsGeometry

from aqe_plugin.errors import Refusal
from aqe_plugin.review.core.geopackage import from_blob

Row = dict[str, Any]

DETECTIONS, CANDIDATES, ORIGINALS = "detections", "candidates", "originals"
CHECKED_AREAS, UNSEARCHED, RUNS = "checked_areas", "unsearched", "runs"
UNREVIEWED, ACCEPTED, CORRECTED, REJECTED, ADDED = STATUSES = (
    "unreviewed",
    "accepted",
    "corrected",
    "rejected",
    "added",
)
# What a box takes with it from one layer to another. The analyst may have given a layer more fields.
BOX_FIELDS = (
    "geom",
    "class",
    "score",
    "angle_sigma_deg",
    "angle_quality",
    "azimuth_deg",
    "length_m",
    "width_m",
    "status",
    "run",
)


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
    def geometry(self) -> QgsGeometry:
        return from_blob(self.row["geom"])

    def values(self) -> Row:
        return {field: self.row[field] for field in BOX_FIELDS}


@dataclass(frozen=True)
class Run:
    number: int
    source: str
    bands: list[int]
    stretch: list[list[float]] | None
    gamma: float
    crs: str | None
    gsd_m: float | None
    searched_classes: list[str] | None
    classes: list[str]
    round_classes: frozenset[str]
    near_square_ratio: float
    error_curve: list[list[float]]

    @classmethod
    def from_row(cls, row: Row) -> Run:
        card, view, settings = (json.loads(row[field]) for field in ("card", "view", "settings"))
        return cls(
            number=row["run"],
            source=row["source"],
            bands=view["bands"],
            stretch=view["stretch"],
            gamma=view.get("gamma", 1.0),
            crs=view["crs"],
            gsd_m=view["gsd_m"],
            searched_classes=settings.get("classes"),
            classes=[entry["name"] for entry in card["classes"]],
            round_classes=frozenset(entry["name"] for entry in card["classes"] if entry["round"]),
            near_square_ratio=card["near_square_ratio"],
            error_curve=card["error_curve"] or [],
        )

    @property
    def file_name(self) -> str:
        # A Windows path splits at either slash, so this serves reviews made on any system.
        return PureWindowsPath(self.source).name

    def error_share(self, sigma_deg: float) -> float:
        """Return the share of boxes with this σ whose angle is over 10° off."""
        below = [point for point in self.error_curve if point[0] <= sigma_deg]
        above = [point for point in self.error_curve if point[0] > sigma_deg]
        if not below or not above:
            return (below[-1:] or above[:1] or [[0.0, 0.0]])[0][1]
        (low_deg, low), (high_deg, high) = below[-1], above[0]
        return low + (high - low) * (sigma_deg - low_deg) / (high_deg - low_deg)


def checked_classes(row: Row) -> frozenset[str] | None:
    """Return the classes that a row of `checked_areas` is checked for; None means all."""
    try:
        return None if row["classes"] is None else frozenset(json.loads(row["classes"]))
    except (TypeError, ValueError) as error:
        remedy = 'Make it a list such as ["ship"], or empty for all classes.'
        raise Refusal(f"The field “classes” of checked area {row['fid']} cannot be read. {remedy}") from error


def classes_text(classes: frozenset[str] | None) -> str | None:
    return None if classes is None else json.dumps(sorted(classes), ensure_ascii=False)


def class_key(name: str) -> str:
    """Return what two spellings of one class share. The engine takes `Small vehicle` and `small-vehicle` for one."""
    return "-".join(name.casefold().replace("_", " ").split())
