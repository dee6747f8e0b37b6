"""YOLO: a class's id and a box or a polygon on each line, in shares of the image's sides or in pixels.

Another file names the ids.
"""

from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, Shape, is_number, numbers
from aqe_training.labels.orientation import rectangle

_MAX_SHARE = 3.0  # a box may reach beyond its image, but not this far


def is_yolo(line: str) -> bool:
    """Ten numbers in pixels are DOTA's corners, a numbered class and `difficult`."""
    words = line.split()
    if len(words) < 5 or not all(map(is_number, words)):
        return False
    return len(words) != 10 or all(abs(float(word)) < _MAX_SHARE for word in words[1:])


def read(file: Path, lines: list[tuple[int, str]], names: dict[int, str]) -> Annotation:
    rows = {f"line {number}": numbers(line.split(), file, f"line {number}") for number, line in lines}
    in_pixels = [where for where, row in rows.items() if max(map(abs, row[1:]), default=0) >= _MAX_SHARE]
    if in_pixels and all(len(row) == 9 and row[-1] in names for row in rows.values()):
        raise AqeError(
            f"{file}, {in_pixels[0]} is nine numbers in pixels, of which the first or the last may be the class. "
            "Write the class's name after the corners, as DOTA does."
        )
    shapes = []
    for where, (label, *values) in rows.items():
        if in_pixels and where not in in_pixels:
            raise AqeError(f"{file}, {where} is in shares of the image's sides, and {in_pixels[0]} in pixels. Use one.")
        points = _points(values, bool(in_pixels), file, where)
        if label not in names:
            raise AqeError(f"{file}, {where}: class {label:g} has no name. Name it in a data.yaml or classes.txt.")
        shapes.append(Shape(names[int(label)], points))
    is_upright = all(len(row) == 5 for row in rows.values())
    return Annotation(file, (file.stem,), shapes, is_relative=not in_pixels, is_upright=is_upright)


def write(shapes: list[Shape], classes: tuple[str, ...], size: tuple[int, int]) -> str:
    lines = []
    for name, points, _ in shapes:
        shares = (f"{value / side:.7f}" for value, side in zip(points, size * 4, strict=True))
        lines.append(f"{classes.index(name)} {' '.join(shares)}\n")
    return "".join(lines)


def _points(values: list[float], is_in_pixels: bool, file: Path, where: str) -> list[float]:
    if len(values) == 4 and not is_in_pixels:
        cx, cy, w, h = values
        return rectangle(cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2)
    if len(values) >= 6 and len(values) % 2 == 0:
        return values
    doubts = {
        4: "which in pixels may be two corners, or a corner or the centre and a size",
        5: "and the last may be a score, or an angle, which tools count in different ways",
    }
    doubt = doubts.get(len(values), "which make no polygon")
    raise AqeError(
        f"{file}, {where} has {len(values)} coordinates, {doubt}. Export the labels as YOLO oriented boxes (OBB)."
    )
