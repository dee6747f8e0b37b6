"""COCO: one JSON file for all the images of a split."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import corners, from_front_left
from aqe_training.labels.annotation import (
    Annotation,
    Shape,
    around,
    class_name,
    is_set,
    is_turned,
    numbers,
    stated_size,
    turned,
)
from aqe_training.labels.masks import box_round_runs
from aqe_training.labels.orientation import oriented, rectangle, unknown_orientation
from aqe_training.sample import Sample

_CORNER_KEYS = ("obb", "rbox", "rbbox", "pointobb", "poly", "polygon", "quad", "corners", "points", "bbox")
_DETECTRON_ROTATED = 4  # its BoxMode.XYWHA_ABS: the centre, the size, and degrees anticlockwise


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[dict[str, Any]]


class _Mask(msgspec.Struct):
    size: tuple[int, int]  # height, width
    counts: list[int] | str


def read(file: Path, parsed: object) -> list[Annotation]:
    document = msgspec.convert(parsed, _Document, strict=False)
    names = {str(each.id): class_name(each.name, file, f"category {each.id}") for each in document.categories}
    shapes: dict[str, list[Shape]] = {str(image.id): [] for image in document.images}
    if len(shapes) < len(document.images):
        raise AqeError(f"{file} gives two images the same id. Export it again, or number them apart.")
    for number, item in enumerate(document.annotations, 1):
        where = f"annotation {item.get('id', number)}"
        if (image := _key(item.get("image_id"))) not in shapes:
            raise AqeError(f"{file}, {where} is of the image {image}, which the file does not list. Remove it.")
        shapes[image].append(
            _shape(item, class_name(names.get(_key(item.get("category_id"))), file, where), file, where)
        )
    # Roboflow lists the data set itself as a category, above the real ones.
    parents = {each.supercategory for each in document.categories if each.supercategory != each.name}
    classes = tuple(name for name in names.values() if name not in parents)
    subset = file.stem.removeprefix("instances_")
    return [
        Annotation(
            file,
            (image.file_name,),
            shapes[str(image.id)],
            size=stated_size(image.width, image.height),
            classes=classes,
            subset=subset,
        )
        for image in document.images
    ]


def write(samples: Sequence[Sample], classes: tuple[str, ...]) -> str:
    """Give each box's corners as its `segmentation`, and their envelope as its `bbox`. Numbers start at 1."""
    images = []
    annotations: list[dict[str, object]] = []
    for number, sample in enumerate(samples, 1):
        width, height = sample.window[2:]
        images.append({"id": number, "file_name": f"{sample.name}.png", "width": width, "height": height})
        for name, points in zip(sample.names.tolist(), from_front_left(corners(sample.boxes)).round(3), strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes.index(name) + 1,
                    "segmentation": [points.ravel().tolist()],
                    "bbox": [*points.min(0).tolist(), *(points.max(0) - points.min(0)).round(3).tolist()],
                    "area": round(shapely.Polygon(points).area, 3),
                    "iscrowd": 0,
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    document = {"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": annotations}
    return json.dumps(document)


def _key(value: object) -> str:
    """A table's library may have written the id 1 as 1.0."""
    return str(value).removesuffix(".0")


def _shape(item: dict[str, Any], name: str, file: Path, where: str) -> Shape:
    nested = [value for key, value in item.items() if isinstance(value, dict) and key != "segmentation"]
    fields = {key.lower(): value for each in (*nested, item) for key, value in each.items()}
    # CVAT, known by its attributes, calls every mask a crowd.
    is_crowd = is_set(str(item.get("iscrowd"))) and "attributes" not in item
    points = _outline(fields, file, where)
    return Shape(name, points, is_crowd or any(is_set(str(fields.get(key))) for key in ("difficult", "ignore")))


def _outline(fields: dict[str, Any], file: Path, where: str) -> list[float]:
    for key in _CORNER_KEYS:
        if len(values := _flat(fields.get(key))) >= 8:
            return around(numbers(values, file, where), file, where)
    box = numbers(_flat(fields.get("bbox")), file, where)
    if len(box) == 5 and fields.get("bbox_mode") == _DETECTRON_ROTATED:
        return turned(box[0], box[1], box[2], box[3], -math.radians(box[4]))
    segmentation = fields.get("segmentation")
    if isinstance(segmentation, dict) and segmentation:
        return _round_mask(msgspec.convert(segmentation, _Mask), file, where)
    values = numbers(_flat(segmentation), file, where)
    if values and not (len(box) == 5 and box[4] and not is_turned(values)):  # or it only repeats an unturned bbox
        return oriented(around(values, file, where), fields, file, where)
    if len(box) == 5:
        raise unknown_orientation(f"a fifth value in its bbox ({box[4]:g})", file, where)
    if len(box) != 4:
        raise AqeError(f"{file}, {where} has neither a segmentation nor a bbox of four numbers. Draw it again.")
    left, top, width, height = box
    return oriented(rectangle(left, top, left + width, top + height), fields, file, where)


def _flat(values: object) -> list[Any]:
    if not isinstance(values, list):
        return []
    return [value for each in values for value in (each if isinstance(each, list) else [each])]


def _round_mask(mask: _Mask, file: Path, where: str) -> list[float]:
    """The counts are of background and of the object by turns."""
    counts = _unpacked(mask.counts) if isinstance(mask.counts, str) else mask.counts
    height, width = numbers(mask.size, file, where)
    if height < 1 or min(counts, default=-1) < 0 or sum(counts) > height * width or not any(counts[1::2]):
        raise AqeError(f"{file}, {where} has an empty or damaged mask. Draw it again, or remove it.")
    starts, stops = np.cumsum(counts[: len(counts) // 2 * 2]).reshape(-1, 2).T
    return box_round_runs(starts[stops > starts], stops[stops > starts], mask.size[0])


def _unpacked(text: str) -> list[int]:
    """Each character holds five bits of a signed number, and a sixth that says whether more follow."""
    counts: list[int] = []
    value = bits = 0
    for code in (ord(character) - ord("0") for character in text):
        value |= (code & 0b11111) << bits
        bits += 5
        if not code & 0b100000:
            value -= (1 << bits) if code & 0b10000 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))  # from the fourth on, they are differences
            value = bits = 0
    return counts
