"""CVAT for images 1.1: one XML file for all images. A box turns clockwise about its centre, in degrees."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element  # nosec B405

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import (
    Annotation,
    Shape,
    around,
    class_name,
    is_set,
    not_a_box,
    numbers,
    stated_size,
)
from aqe_training.labels.formats.voc import fields_of
from aqe_training.labels.orientation import oriented, rectangle


def read(file: Path, root: Element) -> list[Annotation]:
    if root.find("track") is not None:
        raise AqeError(f"{file} holds video tracks. Export the task as `CVAT for images`.")
    declared = [label for label in root.iterfind("meta//labels/label") if label.findtext("type") != "tag"]
    classes = tuple(class_name(label.findtext("name"), file, "a label") for label in declared)
    annotations = []
    for image in root.iterfind("image"):
        name = image.get("name", "")
        shapes = [_shape(item, file, f"{name}, shape {n}") for n, item in enumerate(image, 1) if item.tag != "tag"]
        size = stated_size(image.get("width"), image.get("height"))
        annotations.append(
            Annotation(file, (name,), shapes, size=size, classes=classes, subset=image.get("subset", ""))
        )
    return annotations


def _shape(item: Element, file: Path, where: str) -> Shape:
    match item.tag:
        case "box":
            points = rectangle(*numbers(map(item.get, ("xtl", "ytl", "xbr", "ybr")), file, where))
        case "ellipse":
            cx, cy, rx, ry = numbers(map(item.get, ("cx", "cy", "rx", "ry")), file, where)
            points = rectangle(cx - rx, cy - ry, cx + rx, cy + ry)
        case "polygon":
            points = around(numbers(re.split("[,;]", item.get("points", "")), file, where), file, where)
        case kind:
            raise not_a_box(kind, file, where)
    if item.tag != "polygon":
        points = oriented(points, fields_of([*item, item]), file, where)
    difficult = is_set(item.findtext("attribute[@name='difficult']"))
    return Shape(class_name(item.get("label"), file, where), points, difficult)
