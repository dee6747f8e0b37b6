"""Detections as DOTA's evaluation server takes them for its Task 1: one file for each class, naming every image."""

import os
import re
from pathlib import Path
from urllib.parse import quote

import numpy as np

from aqe_contract.addresses import file_name
from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array, corners
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card
from aqe_engine.outputs.protection import protected
from aqe_engine.outputs.sink import Sink

_LINE = "%s %.4f" + " %.2f" * 8 + "\n"
_RESULT_LINE = re.compile(r"\S+ \d\.\d{4}( -?\d+\.\d\d){8}\n")
_UNFIT_IN_A_FILE_NAME = re.compile(r'[%\\/:*?"<>|\x00-\x1f]')


def refuse_other_results(folder: Path) -> None:
    """Raise if a class's file in `folder` was not written by an earlier run."""
    for path in folder.glob("Task1_*.txt"):
        with path.open(encoding="utf-8", errors="replace") as lines:
            if not all(map(_RESULT_LINE.fullmatch, lines)):
                raise protected(path, "text that AQE Detector did not write")


def _file_name(name: str) -> str:
    plain = _UNFIT_IN_A_FILE_NAME.sub(lambda match: quote(match[0], safe=""), "-".join(name.split()))
    return f"Task1_{plain}.txt"


class DotaTask1Sink(Sink):
    """Every class gets its file, even an empty one, as the server asks for them all."""

    def __init__(self, folder: Path, card: Card, min_score: float) -> None:
        self._min_score = min_score
        self._paths = [folder / _file_name(name) for name in card.names]
        self._images: set[str] = set()
        folder.mkdir()
        for path in self._paths:
            path.touch()

    def begin(self, scene: Scene) -> None:
        image = Path(file_name(scene.path)).stem
        if image.split() != [image]:
            raise RasterError(f"{scene.name} has a space in its name, which this format cannot hold. Rename it.")
        if image in self._images:
            raise RasterError(f"{scene.name} and an earlier raster would both be called {image}. Rename one.")
        self._images.add(image)
        self._image = image
        self._sizes_before = [path.stat().st_size for path in self._paths]

    def add(self, detections: Array, grid: Scene) -> None:
        detections = detections[detections["score"] >= self._min_score]
        points = grid.to_file_pixels(corners(detections["box"])).reshape(-1, 8)
        rows = np.column_stack([detections["score"], points])
        for label in np.unique(detections["label"]):
            with self._paths[label].open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(_LINE % (self._image, *row) for row in rows[detections["label"] == label].tolist())

    def abandon(self) -> None:
        self._images.remove(self._image)
        for path, size in zip(self._paths, self._sizes_before, strict=True):
            os.truncate(path, size)
