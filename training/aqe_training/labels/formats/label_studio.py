"""Label Studio's JSON, JSON-MIN, CSV and TSV exports.

Lengths are percentages. A box turns clockwise about its top-left corner, and an ellipse about its centre.
"""

import csv
import json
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

_ADDRESS = re.compile(r"\.[a-z]\w{1,3}(\?|$)", re.IGNORECASE)
_REGION_KEYS = frozenset(["original_width", "rectanglelabels", "polygonlabels", "ellipselabels"])
_LONGEST_CELL = 2**30


class _Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(name="radiusX", default=None)
    radius_y: float | None = msgspec.field(name="radiusY", default=None)
    rotation: float = 0
    vertices: list[Any] = []
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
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
        address = unquote(_address(task.data))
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
            annotations.append(Annotation(file, (path,), shapes, size=size))
    return annotations


def is_flat(record: dict[str, Any]) -> bool:
    return any("original_width" in region for value in record.values() for region in _regions_in(value))


def read_flat(file: Path, parsed: object) -> list[Annotation]:
    """Read JSON-MIN, which has a record for each annotation: the task's data, and a list of regions for each tool."""
    tasks: dict[str, dict[str, Any]] = {}
    for record in msgspec.convert(parsed, list[dict[str, Any]]):
        result = _results([region for value in record.values() for region in _regions_in(value)])
        if result or record.get("annotation_id"):  # or nobody has labelled the task
            task = tasks.setdefault(_address(record), {"data": record, "annotations": []})
            task["annotations"].append({"result": result})
    return read(file, list(tasks.values()))


def read_table(file: Path, text: str) -> list[Annotation]:
    """Read CSV or TSV, which has the records of JSON-MIN with their regions as JSON."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = [line.strip(" ") for line in text.lstrip().split("\n")]
    rows = csv.DictReader(lines, delimiter=max(",;\t", key=lines[0].count), strict=True)
    records: list[dict[str, Any]] = []
    for row in rows:
        if None in row or (None in row.values() and any(row.values())):
            raise ValueError(f"line {rows.line_num} does not have a cell for each column")
        records.append({name.strip().lower(): (cell or "").strip() for name, cell in row.items()})
    tools = {name for record in records for name, cell in record.items() if "original_width" in cell}
    for record in records:
        record.update({name: json.loads(record[name] or "[]") for name in tools})
    return read_flat(file, records) if tools else []


def _address(data: dict[str, Any]) -> str:
    """A project may give its image any key."""
    texts = [value for value in data.values() if isinstance(value, str) and "@" not in value.rpartition("/")[2]]
    return str(data.get("image") or next(filter(_ADDRESS.search, texts), None) or next(iter(data.values()), ""))


def _regions_in(value: object) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else []
    return [item for item in items if isinstance(item, dict) and not _REGION_KEYS.isdisjoint(item)]


def _results(regions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give flattened regions their types back. One that only names a shape repeats that shape's geometry."""
    merged: dict[str, dict[str, Any]] = {}
    for region in regions:
        geometry = str([region.get(key) for key in ("x", "y", "width", "height", "rotation", "points", "rle")])
        merged[geometry] = merged.get(geometry, {}) | region
    kinds = {"height": "rectangle", "points": "polygon", "radiusX": "ellipse", "rle": "brush", "vertices": "vector"}
    results = []
    for number, region in enumerate(merged.values(), 1):
        kind = next((kind for key, kind in kinds.items() if key in region), "keypoint")
        results.append(region | {"id": str(number), "type": kind, "value": region})
    return results


def _is_drawn(region: _Region) -> bool:
    """An answer about a shape, such as its text, repeats the shape's geometry."""
    value = region.value
    is_shape = region.type.startswith(("rectangle", "polygon", "ellipse", "brush", "bitmask"))
    has_shape = is_shape or value.x is not None or bool(value.points or value.vertices)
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
    elif region.type.startswith("ellipse"):
        x, y, rx, ry, turn_deg = numbers(
            [value.x, value.y, value.radius_x, value.radius_y, value.rotation], file, where
        )
        points = turned(x * x_px, y * y_px, 2 * rx * x_px, 2 * ry * y_px, math.radians(turn_deg))
    elif region.type.startswith("polygon"):
        points = around(numbers((px for x, y in value.points for px in (x * x_px, y * y_px)), file, where), file, where)
    else:
        raise not_a_box(region.type.removesuffix("labels"), file, where)
    names = value.rectanglelabels or value.polygonlabels or value.ellipselabels or names or value.labels
    if len(names) > 1:
        raise AqeError(f"{file}, {where} has the classes {' and '.join(names)}. Keep one.")
    return Shape(class_name("".join(names), file, where), points)
