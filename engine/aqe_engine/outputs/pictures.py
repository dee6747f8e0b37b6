"""Pictures of a scene as the model saw it, plain or with boxes coloured by the spread of their angle."""

import math
from pathlib import Path

import cv2
import numpy as np

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array, corners
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card
from aqe_engine.outputs.sink import Sink
from aqe_engine.staging import staged

MAX_SIDE_PX = 4096
_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
_PIECE_PX = 4096
_SUBPIXEL_BITS = 4
_LEGEND_PX = 28
_LEGEND_WIDTH_PX = 480
_FONT = cv2.FONT_HERSHEY_SIMPLEX

# The plugin's ramp: from blue to orange, which every common kind of colour blindness tells apart.
_SIGMA_STEPS_DEG = (2.0, 5.0, 10.0)
_LEGEND = {
    "under 2 deg": (47, 140, 255),
    "to 5": (143, 227, 255),
    "to 10": (255, 221, 51),
    "over 10": (255, 106, 31),
    "no angle": (199, 179, 224),
}


def check_picture_name(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise AqeError(f"{path.name} does not end in a picture format, such as .png or .jpg.")


def read_picture(scene: Scene, left: int, top: int, width: int, height: int, reduction: int) -> Array:
    """Return what `Scene.read` does, without going over the ground where a sparse raster has no data."""
    data = scene.data_bounds()
    if data is None or reduction == 1:
        return scene.read(left, top, width, height, reduction)
    pixels = np.zeros((height, width, 3), np.uint8)
    side = max(1, _PIECE_PX // reduction)
    first, last = np.hsplit((data / reduction - (left, top) * 2) // side, 2)
    limits = (width - 1) // side, (height - 1) // side
    spans = np.unique(np.hstack([np.maximum(first, 0), np.minimum(last, limits)]).astype(int), axis=0).tolist()
    pieces = {(y * side, x * side) for x0, y0, x1, y1 in spans for y in range(y0, y1 + 1) for x in range(x0, x1 + 1)}
    for y, x in sorted(pieces):
        piece = pixels[y : y + side, x : x + side]
        piece[:] = scene.read(left + x, top + y, piece.shape[1], piece.shape[0], reduction)
    return pixels


def save_picture(rgb: Array, path: Path) -> None:
    # OpenCV cannot open every path on Windows, so Python does the writing.
    with staged(path) as stand_in:
        stand_in.write_bytes(cv2.imencode(path.suffix, rgb[..., ::-1])[1].tobytes())


class PreviewSink(Sink):
    def __init__(self, path: Path, card: Card, min_score: float) -> None:
        self._path = path
        self._min_score = min_score
        self._is_round = np.array([each.round for each in card.classes])

    def begin(self, scene: Scene) -> None:
        self._reduction = math.ceil(max(scene.width, scene.height) / MAX_SIDE_PX)
        width, height = (math.ceil(side / self._reduction) for side in (scene.width, scene.height))
        self._scene = scene
        self._picture = read_picture(scene, 0, 0, width, height, self._reduction)

    def add(self, detections: Array, grid: Scene) -> None:
        detections = detections[detections["score"] >= self._min_score]
        in_picture = corners(detections["box"]) * grid.scale_to(self._scene) / self._reduction
        # OpenCV counts from the centre of the first pixel.
        points = ((in_picture - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        sigma_deg = np.degrees(detections["sigma_rad"])
        step = np.searchsorted(_SIGMA_STEPS_DEG, sigma_deg)
        step[self._is_round[detections["label"]] | np.isnan(detections["sigma_rad"])] = len(_LEGEND) - 1
        cv2.polylines(self._picture, list(points), True, (0, 0, 0), 2, cv2.LINE_AA, _SUBPIXEL_BITS)
        for index, colour in enumerate(_LEGEND.values()):
            cv2.polylines(self._picture, list(points[step == index]), True, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)

    def close(self) -> None:
        height, width = self._picture.shape[:2]
        sheet = np.pad(self._picture, ((0, _LEGEND_PX), (0, max(0, _LEGEND_WIDTH_PX - width)), (0, 0)))
        x = 8
        for text, colour in {"Angle sigma:": (200, 200, 200), **_LEGEND}.items():
            cv2.putText(sheet, text, (x, height + 19), _FONT, 0.45, colour, 1, cv2.LINE_AA)
            x += cv2.getTextSize(text, _FONT, 0.45, 1)[0][0] + 14
        save_picture(sheet, self._path)
