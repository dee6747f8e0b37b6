"""Detections as DOTA text: one file for each image, in its own pixels."""

import re
from pathlib import Path

import numpy as np

from aqe_contract.addresses import file_name
from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array, corners, from_front_left
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card
from aqe_engine.outputs.protection import protected
from aqe_engine.outputs.sink import Sink

_LINE = "%.2f " * 8 + "%s %.4f %.2f\n"
_RESULT_LINE = re.compile(r"(-?\d+\.\d\d ){8}\S+ \d\.\d{4} (\d+\.\d\d|nan)")
_LABEL_LINE = re.compile(r"\s*(-?[\d.]+[\s,]+){4}")


def refuse_labels(folder: Path, rasters: list[str]) -> None:
    """Raise if a raster's file in `folder` is not an earlier result. Among labels, an empty file is a label too."""
    replaced = [path for raster in rasters if (path := _path_for(folder, raster)).is_file()]
    for path in replaced:
        if _foreign_lines(path):
            raise protected(path, "labels or other text that is no detection result")
    if any(not path.stat().st_size for path in replaced):
        for path in folder.glob("*.txt"):
            if any(map(_LABEL_LINE.match, _foreign_lines(path))):
                raise protected(folder, f"a data set's labels, such as {path.name}")


def _foreign_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    return [line for line in lines if not _RESULT_LINE.fullmatch(line)]


def _path_for(folder: Path, raster: str) -> Path:
    return folder / f"{Path(file_name(raster)).stem}.txt"


class DotaSink(Sink):
    def __init__(self, folder: Path, card: Card, min_score: float) -> None:
        self._folder = folder
        self._min_score = min_score
        self._names = ["-".join(name.split()) for name in card.names]
        folder.mkdir()

    def begin(self, scene: Scene) -> None:
        path = _path_for(self._folder, scene.path)
        if path.exists():
            raise RasterError(f"{scene.name} and an earlier raster would both be written to {path.name}. Rename one.")
        path.touch()
        self._path = path

    def add(self, detections: Array, grid: Scene) -> None:
        detections = detections[detections["score"] >= self._min_score]
        points = grid.to_file_pixels(corners(detections["box"]))
        has_front = detections["front"] > 0
        points[has_front] = from_front_left(points[has_front])
        columns = (points.reshape(-1, 8), detections["label"], detections["score"], np.degrees(detections["sigma_rad"]))
        with self._path.open("a", encoding="utf-8", newline="\n") as file:
            for xy, label, score, sigma_deg in zip(*(column.tolist() for column in columns), strict=True):
                file.write(_LINE % (*xy, self._names[label], score, sigma_deg))

    def abandon(self) -> None:
        self._path.unlink()
