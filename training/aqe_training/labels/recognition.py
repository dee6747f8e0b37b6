"""Telling a label file's format from what is in it."""

from pathlib import Path

from aqe_training.labels.annotation import Annotation, is_number, numbered_lines, read_text
from aqe_training.labels.formats import dota, yolo

LABEL_SUFFIXES = {".txt", ".xml", ".json"}


def read_annotations(file: Path, names: dict[int, str], *, has_image: bool) -> list[Annotation]:
    """Return what a file says about each image: nothing if it is not a label file. It may be named as an image is."""
    if file.suffix.lower() != ".txt":
        return []
    lines = numbered_lines(read_text(file) if has_image else file.read_text("utf-8-sig", "replace"))
    if any(yolo.is_yolo(line) for _, line in lines[:2]):
        return [yolo.read(file, lines, names)]
    if has_image or any(len(words := line.split()) > 8 and all(map(is_number, words[:8])) for _, line in lines[:5]):
        return [dota.read(file, lines)]
    return []
