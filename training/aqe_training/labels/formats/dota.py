"""DOTA: an optional header, then `x1 y1 … x4 y4 class difficult` on each line."""

import re
from pathlib import Path

from aqe_engine.errors import AqeError
from aqe_training.labels.annotation import Annotation, Shape, is_number, numbered_lines, numbers, read_text

_HEADER = re.compile(r"([a-z ]+):\s*(.*)|x1\s+y1\s.*", re.IGNORECASE)
_FLAGS = {"0": False, "1": True, "2": True, "0.0": False, "1.0": True, "2.0": True, "false": False, "true": True}


def read(file: Path, lines: list[tuple[int, str]]) -> Annotation:
    shapes = []
    gsd_m = None
    fronts = None
    for number, line in lines:
        if header := _HEADER.fullmatch(line):
            key = (header[1] or "").strip().lower()
            if key == "gsd" and is_number(header[2]) and float(header[2]) > 0:
                gsd_m = float(header[2])
            elif key == "fronts":
                fronts = tuple(flag == "1" for flag in header[2].split())
        else:
            shapes.append(_shape(line, file, f"line {number}"))
    return Annotation(file, (file.stem,), shapes, gsd_m=gsd_m, starts_at_front=True, fronts=fronts)


def is_metadata(file: Path) -> bool:
    """DOTA-v2.0 keeps each image's header apart from its labels."""
    return file.parent.name.lower() == "meta" and file.suffix.lower() == ".txt"


def read_header(file: Path) -> Annotation:
    return read(file, [each for each in numbered_lines(read_text(file)) if _HEADER.fullmatch(each[1])])


def write(shapes: list[Shape]) -> str:
    lines = []
    for name, points, difficult in shapes:
        lines.append(" ".join([*(f"{value:.3f}" for value in points), "-".join(name.split()), str(int(difficult))]))
    return "".join(f"{line}\n" for line in lines)


def write_header(gsd_m: float | None, fronts: list[bool]) -> str:
    """`fronts` tells which labels are known to start at the front left, which the labels themselves cannot say."""
    resolution = f"gsd:{gsd_m:.6g}\n" if gsd_m else ""
    return f"{resolution}fronts:{' '.join(str(int(flag)) for flag in fronts)}\n"


def _shape(line: str, file: Path, where: str) -> Shape:
    words = line.split()
    if len(words) < 9:
        raise AqeError(
            f"{file}, {where}: {line[:60]!r} is not a label. DOTA has `x1 y1 … x4 y4 class difficult` and YOLO-OBB "
            "`id x1 y1 … x4 y4`, with spaces between; ICDAR2015 has commas, in files named gt_*.txt."
        )
    points = numbers(words[:8], file, where)
    name = words[8:]
    difficult = len(name) > 1 and name[-1].lower() in _FLAGS and _FLAGS[name.pop().lower()]
    if len(name) > 1 and is_number(name[-1]) and not (name[-1].isdigit() and len(name) < len(words) - 8):
        raise AqeError(
            f"{file}, {where}: {name[-1]} follows the class, where only `difficult` (0, 1 or 2) belongs. "
            "If these are detections with scores, review them before using them as labels."
        )
    return Shape(" ".join(name).strip('"'), points, difficult)
