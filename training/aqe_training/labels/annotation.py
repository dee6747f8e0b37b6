"""What a label file says about one image, and the checks that all formats share."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import corners, from_corners
from aqe_training.labels.vocabulary import tidy

_FARTHEST_PX = 1e8


class Shape(NamedTuple):
    name: str
    points: list[float]  # x1, y1 … x4, y4, or any polygon
    difficult: bool = False


@dataclass(frozen=True, eq=False)
class Annotation:
    """Points are in the image file's pixels from its top-left corner or, if `is_relative`, in shares of its sides."""

    file: Path
    image_names: tuple[str, ...]
    """What the image may be called, likeliest first: a path on the labeller's machine, a file name or a stem."""
    shapes: list[Shape]
    is_relative: bool = False
    size: tuple[float, float] | None = None
    """The image's width and height, where the file states them."""
    gsd_m: float | None = None
    classes: tuple[str, ...] = ()
    """The classes that the labeller looked for, where the file lists them."""
    subset: str = ""
    """Such as `Train` or `Validation`, where the file says."""
    is_upright: bool = False
    """Whether the file knows no angles, so that an oriented one for the same image takes its place."""
    starts_at_front: bool = False
    """Whether the edge from a shape's first point to its second is the front, for the classes that have one."""
    fronts: tuple[bool, ...] | None = None
    """The same for each shape, whatever its class, where an export has recorded it."""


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


def numbers(texts: Iterable[str | float | None], file: Path, where: str) -> list[float]:
    """Return finite numbers, or raise with the place of the first value that is not one."""
    given: list[Any] = list(texts)
    with suppress(TypeError, ValueError):
        values = list(map(float, given))
        if all(-_FARTHEST_PX < value < _FARTHEST_PX for value in values):
            return values
    text = next(text for text in given if not is_number(str(text)) or abs(float(text)) >= _FARTHEST_PX)
    if is_number(str(text)):
        raise AqeError(f"{file}, {where}: {text} lies far beyond any image. Correct it.")
    cause = f"{text!r} is not a number such as 12.5" if text else "a coordinate is missing"
    raise AqeError(f"{file}, {where}: {cause}. Correct it.")


def turned(cx: float, cy: float, w: float, h: float, clockwise_rad: float) -> list[float]:
    return corners(np.array([cx, cy, w, h, clockwise_rad])).ravel().tolist()


def between(left: float, top: float, right: float, bottom: float, clockwise_rad: float = 0) -> list[float]:
    return turned((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, clockwise_rad)


def is_turned(points: list[float]) -> bool:
    """Tell whether an outline is anything but an upright rectangle."""
    return len(set(points[::2])) > 2 or len(set(points[1::2])) > 2


def around(points: list[float], file: Path, where: str) -> list[float]:
    """Return a polygon of four corners as it is, and for any other the smallest box round it."""
    if len(points) < 6 or len(points) % 2:
        raise AqeError(f"{file}, {where}: a polygon needs three or more points of two numbers each. Draw it again.")
    if points[:2] == points[8:]:  # a closed ring
        return points[:8]
    return points if len(points) == 8 else turned(*from_corners(np.reshape(points, (1, -1, 2)))[0])


def class_name(text: str | None, file: Path, where: str) -> str:
    if not (name := tidy(text or "")):
        raise AqeError(f"{file}, {where} has no class. Give it one.")
    if re.search(r"[\ud800-\udfff]", name):
        raise AqeError(f"{file}, {where}: the class {name!a} is not valid Unicode. Type its name again.")
    return name


def is_set(flag: str | None) -> bool:
    return (flag or "").strip().lower() in ("1", "2", "1.0", "2.0", "true", "yes")


def not_a_box(kind: str, file: Path, where: str) -> AqeError:
    """Skipping such a shape would teach its object as background."""
    return AqeError(f"{file}, {where} is a {kind}, which gives no box. Draw a box or a polygon instead, or remove it.")


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    """Return an image's size as a label file gives it. Some tools leave it out, or write zeros."""
    sides = [float(str(side)) if is_number(str(side)) else 0 for side in (width, height)]
    return (sides[0], sides[1]) if all(sides) else None
