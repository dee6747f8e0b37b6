"""YOLO-OBB: `id x1 y1 … x4 y4` on each line, in shares of the image's sides. Another file names the ids."""

from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, Shape, is_number, numbers

_MAX_SHARE = 3.0  # a box may reach beyond its image, but not this far


def is_yolo(line: str) -> bool:
    """Nine bare numbers count whatever their size: as DOTA with numbered classes they would be misread silently."""
    words = line.split()
    if len(words) < 5 or not all(map(is_number, words)):
        return False
    return len(words) == 9 or all(abs(float(word)) < _MAX_SHARE for word in words[1:])


def read(file: Path, lines: list[tuple[int, str]], names: dict[int, str]) -> Annotation:
    shapes = []
    for number, line in lines:
        where = f"line {number}"
        label, *points = numbers(line.split(), file, where)
        if len(points) != 8:
            cause = "an upright box with no angle" if len(points) == 4 else f"{len(points)} coordinates, not 8"
            raise AqeError(f"{file}, {where} has {cause}. Export the labels as YOLO oriented boxes (OBB).")
        if max(map(abs, points)) >= _MAX_SHARE:
            raise AqeError(
                f"{file}, {where} is nine numbers in pixels. YOLO-OBB needs shares of the image's sides, from 0 to 1, "
                "and DOTA a class name after the corners."
            )
        if label not in names:
            raise AqeError(f"{file}, {where}: class {label:g} has no name. Name it in a data.yaml or classes.txt.")
        shapes.append(Shape(names[int(label)], points))
    return Annotation(file, (file.stem,), shapes, is_relative=True)


def write(shapes: list[Shape], classes: tuple[str, ...], size: tuple[int, int]) -> str:
    lines = []
    for name, points, _ in shapes:
        shares = (f"{value / side:.7f}" for value, side in zip(points, size * 4, strict=True))
        lines.append(f"{classes.index(name)} {' '.join(shares)}\n")
    return "".join(lines)
