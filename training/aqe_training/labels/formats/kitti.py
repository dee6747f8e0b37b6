"""KITTI rectangles, as ArcGIS writes them: 15 values a line, of which only the class and an upright box are used."""

from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, Shape, is_number, numbers
from aqe_training.labels.orientation import rectangle


def is_kitti(line: str) -> bool:
    words = line.split()
    return len(words) >= 15 and all(is_number(word) and not float(word) for word in words[-7:])


def read(file: Path, lines: list[tuple[int, str]]) -> Annotation:
    shapes = []
    for number, line in lines:
        if not is_kitti(line):
            raise AqeError(f"{file}, line {number} is not a KITTI rectangle, as the first line is. Correct it.")
        name, *values = line.rsplit(maxsplit=14)
        shapes.append(Shape(name, rectangle(*numbers(values[3:7], file, f"line {number}"))))
    return Annotation(file, (file.stem,), shapes)
