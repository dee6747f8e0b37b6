"""ICDAR2015: `gt_<image>.txt`, with `x1,y1,…,x4,y4,transcription` on each line. `###` marks unreadable text."""

import re
from pathlib import Path

from aqe_training.labels.annotation import Annotation, Shape, numbers

_PREFIX = "gt_"


def is_icdar(file: Path) -> bool:
    return file.name.lower().startswith(_PREFIX)


def read(file: Path, lines: list[tuple[int, str]]) -> Annotation:
    shapes = []
    for number, line in lines:
        *coordinates, transcription = [*re.split("[,;\t]", line, maxsplit=8), *[""] * 8][:9]
        points = numbers((text.strip(' "') for text in coordinates), file, f"line {number}")
        shapes.append(Shape("text", points, transcription.strip(' ",').endswith("###")))
    return Annotation(file, (file.stem[len(_PREFIX) :],), shapes, classes=("text",))
