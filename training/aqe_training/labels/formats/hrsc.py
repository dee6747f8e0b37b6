"""HRSC2016: an XML file for each image. As in its benchmark, every kind of ship is one class."""

from pathlib import Path
from xml.etree.ElementTree import Element  # nosec B405

from aqe_training.labels.annotation import Annotation, Shape, is_set, numbers, stated_size, turned


def read(file: Path, root: Element) -> list[Annotation]:
    shapes = []
    for number, ship in enumerate(root.iter("hrsc_object"), 1):
        values = (ship.findtext(f"mbox_{key}") for key in ("cx", "cy", "w", "h", "ang"))
        points = turned(*numbers(values, file, f"object {number}"))
        shapes.append(Shape("ship", points, is_set(ship.findtext("difficult"))))
    size = stated_size(root.findtext("img_sizewidth"), root.findtext("img_sizeheight"))
    name = f"{file.stem}.{root.findtext('img_filefmt', '').strip()}"
    return [Annotation(file, (name, file.stem), shapes, size=size, classes=("ship",))]
