"""Saving pixels as a picture file."""

from pathlib import Path

import cv2

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.staging import staged

MAX_SIDE_PX = 4096
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise AqeError(f"{path.name} does not end in a picture format, such as .png or .jpg.")


def save_picture(rgb: Array, path: Path) -> None:
    # OpenCV cannot open every path on Windows, so Python does the writing.
    with staged(path) as stand_in:
        stand_in.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())
