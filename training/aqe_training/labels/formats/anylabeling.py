"""X-AnyLabeling, and LabelMe, whose JSON it extends: a file for each image. A `rotation` lists its four corners."""

import math
from pathlib import Path
from typing import Any

import msgspec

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
from aqe_training.labels.orientation import oriented, rectangle


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str = "polygon"
    difficult: bool | None = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def read(file: Path, parsed: dict[str, Any]) -> list[Annotation]:
    document = msgspec.convert(parsed, _Document, strict=False)
    items = enumerate(zip(document.shapes, parsed["shapes"], strict=True), 1)
    shapes = [_shape(item, fields, file, f"shape {number}") for number, (item, fields) in items]
    size = stated_size(document.image_width, document.image_height)
    return [Annotation(file, (file.stem, document.image_path or ""), shapes, size=size)]


def _shape(item: _Shape, fields: dict[str, Any], file: Path, where: str) -> Shape:
    points = numbers((value for point in item.points for value in point), file, where)
    match item.shape_type.lower(), len(item.points):
        case "rectangle", 2:
            points = oriented(rectangle(*points), fields, file, where)
        case "circle", 2:
            side = 2 * math.dist(*item.points)
            points = turned(points[0], points[1], side, side, 0)
        case "rotation" | "rectangle" | "quadrilateral" | "polygon" | "oriented_rectangle", _:
            points = around(points, file, where)
        case kind, _:
            raise not_a_box(kind, file, where)
    return Shape(class_name(item.label, file, where), points, bool(item.difficult))
