"""PASCAL VOC's XML and its oriented dialects: DIOR-R, roLabelImg, FAIR1M, SSDD, DroneVehicle, LabelMe and CVAT's."""

import math
import re
from itertools import count, takewhile
from pathlib import Path
from xml.etree.ElementTree import Element  # nosec B405

from aqe_engine.errors import AqeError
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
from aqe_training.labels.orientation import oriented, rectangle, unknown_orientation

_CORNERS = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
_POINT = re.compile(r"(point|pt|vertex|corner)_?\d*")
_POINT_LISTS = ("points", "polygon", "poly", "segmentation", "corners", "quad")
_SEPARATORS = re.compile(r"[\s,;()\[\]]+")


def read(file: Path, root: Element) -> list[Annotation]:
    shapes = []
    for number, item in enumerate(root.iter("object"), 1):
        where = f"object {number}"
        name = class_name(
            item.findtext("name") or item.findtext("possibleresult/name") or item.get("name"), file, where
        )
        if not is_set(item.findtext("deleted")):
            shapes.append(Shape(name, _points(item, file, where), is_set(item.findtext("difficult"))))
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    # Renaming the files is common, and leaves the name inside them stale.
    names = (file.stem, root.findtext(".//filename", "").strip())
    is_upright = root.find(".//robndbox") is None and not any(is_turned(shape.points) for shape in shapes)
    return [Annotation(file, names, shapes, size=size, is_upright=is_upright)]


def fields_of(elements: list[Element]) -> dict[str, str]:
    """Return the values that some elements hold, as text, as XML attributes or as CVAT's named attributes."""
    fields: dict[str, str] = {}
    for element in elements:
        fields |= {name.lower(): value for name, value in element.items()}
        if element.tag == "attribute":
            name = element.get("name") or element.findtext("name", "")
            fields[name.strip().lower()] = element.findtext("value", element.text or "").strip()
        else:
            texts = [each.text or "" for each in (element, *element)]
            fields[element.tag] = " ".join(" ".join(texts).split()) or " ".join(element.attrib.values())
    return fields


def _points(item: Element, file: Path, where: str) -> list[float]:
    """Corners come first, since they mean the same to every tool."""
    for part in item.findall("part"):  # such as a person's hand, with a box of its own
        item.remove(part)
    if item.findtext("coordinate", "pixel").strip() != "pixel":
        raise AqeError(f"{file}, {where} is not in pixels. Save labels in map coordinates as a polygon layer.")
    elements = list(item.iter())
    fields = fields_of(elements)
    if corners := _named_corners(fields) or _listed_corners(elements):
        return around(numbers(corners, file, where), file, where)
    if (box := item.find("robndbox")) is not None:
        cx, cy, w, h, angle = numbers(map(box.findtext, ("cx", "cy", "w", "h", "angle")), file, where)
        if abs(angle) > math.tau + 0.01:
            raise unknown_orientation(f"an <angle> of {angle:g} that cannot be roLabelImg's radians", file, where)
        return turned(cx, cy, w, h, angle)
    if "bndbox" in fields:
        sides = numbers(map(fields.get, ("xmin", "ymin", "xmax", "ymax")), file, where)
        return oriented(rectangle(*sides), fields, file, where)
    raise AqeError(f"{file}, {where} has no corners, <robndbox> or <bndbox>. Give it one of them, or remove it.")


def _named_corners(fields: dict[str, str]) -> list[str | None]:
    """Return coordinates that are named as in DIOR-R, or are numbered from 0 or 1."""
    if _CORNERS[0] in fields:
        return list(map(fields.get, _CORNERS))
    numbered = list(takewhile(lambda n: f"x{n}" in fields, count(0 if "x0" in fields else 1)))
    return [fields.get(f"{axis}{n}") for n in numbered for axis in "xy"] if len(numbered) > 2 else []


def _listed_corners(elements: list[Element]) -> list[str | None]:
    """Return the coordinates of the first element that lists points: an element for each, or all in one text."""
    for element in elements:
        if len(points := [child for child in element if _POINT.fullmatch(child.tag)]) > 2:
            return [value for point in points for value in _coordinates(point)]
        text = element.get("points") or (element.text if element.tag in _POINT_LISTS else None)
        if len(values := _split(text)) > 4:
            return values
    return []


def _coordinates(point: Element) -> list[str | None]:
    return _split(point.text) or [point.get(axis) or point.findtext(axis) for axis in "xy"]


def _split(text: str | None) -> list[str | None]:
    return [value for value in _SEPARATORS.split(text or "") if value]
