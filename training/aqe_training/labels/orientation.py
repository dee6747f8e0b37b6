"""Finding a box's orientation among the fields that a labelling tool wrote beside it."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import between, is_turned, numbers

_HINT = re.compile(
    r"(?<!rect)angle|rotat|(?<![a-z])(rot|ang|deg|rad|[ro]bb?(ox)?)(?![a-z])|theta|orient|heading|azimuth|bearing|yaw"
    r"|direction|degrees|radians|robndbox|poly|quad|corner|vertices"
)


def oriented(points: list[float], fields: Mapping[str, object], file: Path, where: str) -> list[float]:
    """Return an outline, turned as its `fields` say if it is an upright rectangle.

    Tools agree on `rotation`: degrees clockwise about the centre. Under other names they differ in unit, in sense and
    in whether the rectangle is the box or its envelope, so such a field is an error unless it is zero.
    """
    if is_turned(points):
        return points
    xs = points[::2]
    ys = points[1::2]
    if fields.get("rotation") not in (None, ""):
        (degrees,) = numbers([str(fields["rotation"])], file, where)
        return between(min(xs), min(ys), max(xs), max(ys), math.radians(degrees))
    for name, value in fields.items():
        if _HINT.search(name) and re.search("[1-9]", str(value)):
            raise unknown_orientation(f"`{name}` ({str(value)[:60]})", file, where)
    return points


def unknown_orientation(what: str, file: Path, where: str) -> AqeError:
    return AqeError(
        f"{file}, {where} is oriented by {what}, which tools count in different ways. Export the box's four corners, "
        "or give an unturned box a `rotation` in degrees clockwise about its centre."
    )


def rectangle(left: float, top: float, right: float, bottom: float) -> list[float]:
    return [left, top, right, top, right, bottom, left, bottom]
