"""Detections as DOTA text: one file for each image, in its own pixels."""

from pathlib import Path

import numpy as np

from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array, corners
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card
from aqe_engine.results.sink import Sink

_LINE = "%.2f " * 8 + "%s %.4f %.2f\n"


class DotaSink(Sink):
    def __init__(self, folder: Path, card: Card, min_score: float) -> None:
        self._folder, self._min_score = folder, min_score
        self._names = ["-".join(name.split()) for name in card.names]
        folder.mkdir()

    def begin(self, scene: Scene) -> None:
        self._scene = scene
        path = self._folder / f"{Path(scene.name).stem}.txt"
        if path.exists():
            raise RasterError(f"{scene.name} and an earlier raster would both be written to {path.name}. Rename one.")
        path.touch()
        self._path = path

    def add(self, detections: Array) -> None:
        detections = detections[detections["score"] >= self._min_score]
        points = self._scene.to_file_pixels(corners(detections["box"])).reshape(-1, 8)
        columns = (points, detections["label"], detections["score"], np.degrees(detections["sigma_rad"]))
        with self._path.open("a", encoding="utf-8", newline="\n") as file:
            for xy, label, score, sigma_deg in zip(*(column.tolist() for column in columns), strict=True):
                file.write(_LINE % (*xy, self._names[label], score, sigma_deg))

    def abandon(self) -> None:
        self._path.unlink()
