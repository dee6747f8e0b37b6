"""YOLO-OBB: `id x1 y1 … x4 y4` on each line, in shares of the image's sides. Another file names the ids."""

from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, Shape, is_number, numbers

_MAX_SHARE = 3.0  # a box may reach beyond its image, but not this far


def is_yolo(line: str) -> bool:
    words = line.split()
    return len(words) >= 5 and all(map(is_number, words)) and all(abs(float(w)) < _MAX_SHARE for w in words[1:])


def read(file: Path, lines: list[tuple[int, str]], names: dict[int, str]) -> Annotation:
    if not names:
        raise AqeError(f"{file} gives its classes as numbers. Put the data.yaml or classes.txt that names them by it.")
    shapes = []
    for number, line in lines:
        where = f"line {number}"
        label, *points = numbers(line.split(), file, where)
        if len(points) != 8:
            cause = "an upright box with no angle" if len(points) == 4 else f"{len(points)} coordinates, not 8"
            raise AqeError(f"{file}, {where} has {cause}. Export the labels as YOLO oriented boxes (OBB).")
        if max(map(abs, points)) >= _MAX_SHARE:
            raise AqeError(f"{file}, {where} is in pixels. YOLO-OBB needs shares of the image's sides, from 0 to 1.")
        if label not in names:
            raise AqeError(f"{file}, {where}: class {label:g} has no name. Add it to data.yaml or classes.txt.")
        shapes.append(Shape(names[int(label)], points))
    return Annotation(file, file.stem, shapes, is_relative=True)


def write(shapes: list[Shape], classes: tuple[str, ...], size: tuple[int, int]) -> str:
    lines = []
    for name, points, _ in shapes:
        shares = (f"{value / side:.7f}" for value, side in zip(points, size * 4, strict=True))
        lines.append(f"{classes.index(name)} {' '.join(shares)}\n")
    return "".join(lines)
