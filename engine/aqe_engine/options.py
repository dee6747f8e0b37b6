"""What the user can ask of a detection job."""

import csv
import datetime
import re
from pathlib import Path
from typing import Any, Literal

import msgspec

from aqe_engine.errors import AqeError

Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "float32"]
MIN_SCORE = 0.3
CANDIDATE_SCORE = 0.2
"""A review keeps weaker boxes down to this. Without them, an audit's interval holds the truth too seldom."""
TILE_PX = 2048


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The options of `aqe detect` and the keywords of `aqe_engine.detect`; docs/commands.md describes each."""

    model: str | None = None
    min_score: float = MIN_SCORE
    candidate_score: float | None = None
    classes: tuple[str, ...] | None = None
    area: str | None = None
    bands: tuple[int, ...] | None = None
    crs: str | None = None
    gsd: float | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    tile_size: int = TILE_PX
    thorough: bool = False
    size_limits: bool = True
    second_look: bool = True
    date: str | None = None

    def __post_init__(self) -> None:
        for text in (self.model, self.area, self.crs, *(self.classes or ())):
            if re.search(r"[\ud800-\udfff]", text or ""):
                raise AqeError(f"The name {text!a} is not valid Unicode. Type it again, or rename the file.")
        for score in (self.min_score, self.candidate_score):
            if score is not None and not 0.001 <= score <= 1:
                raise AqeError(f"A score must be from 0.001 to 1, not {score}.")
        if self.date is not None and not _is_date(self.date):
            raise AqeError(f"The date must be a year, month and day, such as 2026-03-31, not {self.date}.")
        if self.classes == ():
            raise AqeError("The list of classes is empty. Name at least one, or leave the option out for all.")
        if self.gsd is not None and not 0 < self.gsd < 1e6:
            raise AqeError(f"The resolution must be a positive number of metres, not {self.gsd}.")
        if not 384 <= self.tile_size <= 4096:
            raise AqeError(f"The tile size must be from 384 to 4096 pixels, not {self.tile_size}.")

    @property
    def score_floor(self) -> float:
        return min(self.min_score, self.candidate_score or 1)


def parse_options(given: dict[str, Any]) -> Options:
    """Check options given by name. Paths and CRS objects become text, and lists may come as `a,b`."""
    values = {name: value for name, value in given.items() if value is not None}
    if not isinstance(values.get("area", ""), str | Path):
        raise AqeError("The area must be the path of a vector file. Save the polygons to one.")
    if isinstance(values.get("bands"), int):
        values["bands"] = [values["bands"]]
    for name in {"model", "area", "crs"} & set(values):
        # Made absolute, or the folder Path("./fast") would be taken for the bundled model's name.
        values[name] = str(values[name].absolute() if isinstance(values[name], Path) else values[name])
    for name in {"classes", "bands"} & set(values):
        if isinstance(values[name], str):
            values[name] = [item.strip() for item in next(csv.reader([values[name]]), []) if item.strip()]
    try:
        return msgspec.convert(msgspec.to_builtins(values, enc_hook=_plain), Options, strict=False)
    except (msgspec.ValidationError, TypeError) as error:
        if "$.bands" in str(error):
            raise AqeError(f"The bands must be numbers, such as 3,2,1, not {given['bands']}.") from error
        raise AqeError(f"Invalid option: {error}.") from error


def _is_date(text: str) -> bool:
    try:
        return datetime.date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


def _plain(value: Any) -> Any:
    """Return numpy's and pandas's values, and any other collection, in Python's own types."""
    return value.tolist() if hasattr(value, "tolist") else list(value)
