"""The two oriented kinds of PASCAL VOC's XML: DIOR-R, which lists corners, and roLabelImg, which gives an angle."""

from pathlib import Path
from xml.etree.ElementTree import Element  # nosec B405

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, Shape, between, class_name, is_set, numbers, stated_size, turned

_CORNERS = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]


def read(file: Path, root: Element) -> list[Annotation]:
    shapes = []
    for number, item in enumerate(root.iter("object"), 1):
        where = f"object {number}"
        name = class_name(item.findtext("name"), file, where)
        shapes.append(Shape(name, _points(item, file, where), is_set(item.findtext("difficult"))))
    size = stated_size(root.findtext("size/width"), root.findtext("size/height"))
    # Renaming the files is common, and leaves the name inside them stale.
    names = (file.stem, root.findtext("filename", "").strip())
    return [Annotation(file, names, shapes, size=size, is_upright=root.find("object/robndbox") is None)]


def _points(item: Element, file: Path, where: str) -> list[float]:
    if (box := item.find("robndbox")) is not None:
        if box.find("cx") is None:
            return numbers(map(box.findtext, _CORNERS), file, where)
        return turned(*numbers(map(box.findtext, ("cx", "cy", "w", "h", "angle")), file, where))
    if (box := item.find("bndbox")) is not None:
        return between(*numbers(map(box.findtext, ("xmin", "ymin", "xmax", "ymax")), file, where))
    raise AqeError(f"{file}, {where} has neither a <robndbox> nor a <bndbox>. Give it one, or remove it.")
