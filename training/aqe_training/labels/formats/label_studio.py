"""Label Studio's JSON export. Lengths are percentages, and a box turns clockwise about its top-left corner."""

import math
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import (
    Annotation,
    Shape,
    around,
    class_name,
    not_a_box,
    numbers,
    stated_size,
    turned,
)

_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]*$)")


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float = 0
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []


class _Region(msgspec.Struct):
    type: str
    id: str = ""
    value: _Value = msgspec.field(default_factory=_Value)
    original_width: float | None = None
    original_height: float | None = None


class _Answer(msgspec.Struct):
    result: list[_Region]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Answer]


def read(file: Path, parsed: object) -> list[Annotation]:
    annotations = []
    for task in msgspec.convert(parsed, list[_Task], strict=False):
        address = unquote(str(task.data.get("image") or next(iter(task.data.values()), "")))
        path = address.partition("?d=")[2] or address.partition("?")[0]
        answers = [answer for answer in task.annotations if not answer.was_cancelled]
        answers = [answer for answer in answers if answer.ground_truth] or answers
        if len(answers) > 1:
            raise AqeError(f"{file}: {path} has {len(answers)} annotations. Mark one as ground truth, or keep one.")
        for answer in answers:
            # Where the tool and the labels are set up apart, a `labels` entry of the same id names each shape.
            names = {region.id: region.value.labels for region in answer.result if region.type == "labels"}
            regions = [each for each in answer.result if _is_drawn(each)]
            shapes = [_shape(each, names.get(each.id, []), file, f"{path}, region {each.id}") for each in regions]
            size = next((stated_size(each.original_width, each.original_height) for each in regions), None)
            annotations.append(Annotation(file, (path, _UPLOAD_PREFIX.sub("", path)), shapes, size=size))
    return annotations


def _is_drawn(region: _Region) -> bool:
    """An answer about a shape, such as its text, repeats the shape's geometry."""
    has_shape = region.value.x is not None or bool(region.value.points) or region.type.startswith(("brush", "bitmask"))
    return has_shape and region.type not in ("labels", "choices", "textarea", "rating", "number", "taxonomy")


def _shape(region: _Region, names: list[str], file: Path, where: str) -> Shape:
    value = region.value
    x_px, y_px = (side / 100 for side in numbers([region.original_width, region.original_height], file, where))
    if region.type.startswith("rectangle"):
        x, y, w, h, turn_deg = numbers([value.x, value.y, value.width, value.height, value.rotation], file, where)
        w = w * x_px
        h = h * y_px
        cos = math.cos(math.radians(turn_deg))
        sin = math.sin(math.radians(turn_deg))
        cx = x * x_px + (w * cos - h * sin) / 2
        cy = y * y_px + (w * sin + h * cos) / 2
        points = turned(cx, cy, w, h, math.radians(turn_deg))
    elif region.type.startswith("polygon"):
        points = around(numbers((px for x, y in value.points for px in (x * x_px, y * y_px)), file, where), file, where)
    else:
        raise not_a_box(region.type.removesuffix("labels"), file, where)
    names = value.rectanglelabels or value.polygonlabels or names
    if len(names) > 1:
        raise AqeError(f"{file}, {where} has the classes {' and '.join(names)}. Keep one.")
    return Shape(class_name("".join(names), file, where), points)
