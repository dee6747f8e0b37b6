"""What a label file says about one image, and the checks that all formats share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from aqe_engine.errors import AqeError


class Shape(NamedTuple):
    name: str
    points: list[float]  # x1, y1 … x4, y4
    difficult: bool = False


@dataclass(frozen=True, eq=False)
class Annotation:
    """Points are in the image file's pixels from its top-left corner or, if `is_relative`, in shares of its sides."""

    file: Path
    image: str
    """The image's file name, or only its stem."""
    shapes: list[Shape]
    is_relative: bool = False
    size: tuple[float, float] | None = None
    """The image's width and height, where the file states them."""
    gsd_m: float | None = None
    classes: tuple[str, ...] = ()
    """The classes that the labeller looked for, where the file lists them."""


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AqeError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise AqeError(f"{path} is not UTF-8 text: it holds zero bytes, as UTF-16 does. Save it as UTF-8.")
    return text


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """Return the lines that are neither blank nor comments, with their numbers."""
    lines = enumerate((line.strip(" \t\xa0\x1a\ufeff") for line in text.split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def numbers(texts: Iterable[str | None], file: Path, where: str) -> list[float]:
    """Return finite numbers, or raise with the place of the first value that is not one."""
    values = []
    for text in texts:
        try:
            value = float(text or "")
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            cause = f"{text!r} is not a number such as 12.5" if text else "a coordinate is missing"
            raise AqeError(f"{file}, {where}: {cause}. Correct it.")
        values.append(value)
    return values
