"""Running an Ultralytics OBB model that was exported to ONNX, so that it gives the boxes that it gives in Ultralytics.

Its input is (N, 3, H, W) RGB from 0 to 1. Its output has one of two layouts, with boxes in pixels and radians:

- for each cell, unsuppressed: (N, 4 + classes + 1, cells), which are x, y, w, h, the scores, and the angle;
- for the best boxes, after NMS in the graph or from a head that needs none: (N, rows, 7), which are x, y, w, h, the
  score, the class, and the angle.
"""

import ast
import math
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from aqe_engine.backends.candidates import candidates
from aqe_engine.backends.onnx_backend import OnnxBackend
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import DETECTION, SIDES, Array, X, Y
from aqe_engine.geometry.gaussians import fast_nms
from aqe_engine.models.card import InputSide

EXPORT_COMMAND = "yolo export model={} format=onnx"

_ROW_WIDTH = 7
_MAX_PROB_IOU = 0.5  # the default of predictions in Ultralytics 8.4.277
_GREY = 114  # what such models were taught is padding
_FINEST_STRIDE = 8
_THINNEST_PX = 0.01
_HALF_MARGIN_PX = 64
_SMALLEST_HALVED_PX = 256
_SEAM_SLACK_PX = 8
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class UnfitGraphError(AqeError):
    """An ONNX file is whole, but is no export that can be used. The message goes on from the file's name."""


class Metadata(msgspec.Struct):
    """What an export says of itself. Each is a Python literal in the file."""

    names: Annotated[dict[int, Annotated[str, msgspec.Meta(pattern=r"\S")]], msgspec.Meta(min_length=1)]
    imgsz: tuple[int, int]
    stride: Annotated[int, msgspec.Meta(ge=1, le=64)] = 32

    def __post_init__(self) -> None:
        if sorted(self.names) != list(range(len(self.names))):
            raise ValueError("its classes are not numbered from 0")


class UltralyticsBackend(OnnxBackend):
    """Its candidates are already suppressed. `fixed_px` is the input's height and width, or None if it takes any."""

    def _examine(self, path: Path) -> None:
        self.facts: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.metadata = _read_metadata(self.facts)
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES or inputs[0].shape[1:-2] != [3]:
            raise UnfitGraphError("does not take one picture of red, green and blue. Use a model that does.")
        self._input = inputs[0]
        batch, _, *size = (side if isinstance(side, int) else None for side in self._input.shape)
        self._batch = batch or 1
        try:
            self.fixed_px = msgspec.convert(size, tuple[InputSide, InputSide]) if any(size) else None
        except msgspec.ValidationError as error:
            remedy = "Export it again with an imgsz from 256 to 4096, or with dynamic=True."
            raise UnfitGraphError(f"takes pictures of {size[1]} x {size[0]} pixels. {remedy}") from error

        self._least_px = 1024  # enough cells for any number of best boxes, until that is known
        output = self._run(np.zeros((1, 1, 3), np.uint8))
        self._is_ranked = output.shape[1:] == (_ROW_WIDTH,)
        if not self._is_ranked and output.shape[:-1] != (len(self.metadata.names) + 5,):
            raise UnfitGraphError(f"gives an output of the shape {output.shape}, which is not that of oriented boxes.")
        if not np.isfinite(output).all():
            raise UnfitGraphError("gives no numbers. Export it again.")
        self._least_px = math.ceil(math.sqrt(len(output))) * _FINEST_STRIDE if self._is_ranked else 1

    def __call__(self, pixels: Array, min_score: float) -> Array:
        parts = [self._search(picture, min_score) for picture in pixels]
        found = np.concatenate(parts)
        scores = np.zeros((len(found), len(self.metadata.names)), np.float32)
        scores[np.arange(len(found)), found["label"]] = found["score"]
        return candidates(np.repeat(np.arange(len(parts)), list(map(len, parts))), found["box"], scores)

    def _search(self, picture: Array, min_score: float) -> Array:
        """Return the detections in a picture of any size, however many they are."""
        size = np.array(picture.shape[:2])
        if self.fixed_px and (size > self.fixed_px).any():
            found = self._search_halves(picture, int((size / self.fixed_px).argmax()), min_score)
            return found[_survivors(found)]
        output = self._run(picture)
        if not self._is_ranked:
            found = _wanted(_from_cells(output), min_score)
            return found[_survivors(found)]
        found = _wanted(_from_rows(output), min_score)
        if (output[:, 4] < min_score).any() or not len(found) or size.max() <= _SMALLEST_HALVED_PX:
            return found
        # Every row is taken, so more objects may have been left out. In the whole picture none scored above the last.
        more = self._search_halves(picture, int(size.argmax()), min_score)
        more["score"] = more["score"].clip(max=found["score"].min())
        both = np.concatenate([found, more])
        return both[_survivors(both) | (np.arange(len(both)) < len(found))]

    def _search_halves(self, picture: Array, axis: int, min_score: float) -> Array:
        """Search two overlapping halves. A box that is centred near the seam may come from both."""
        stride = self.metadata.stride
        middle = picture.shape[axis] // 2 // stride * stride
        start = middle - _HALF_MARGIN_PX
        first = self._search(np.split(picture, [middle + _HALF_MARGIN_PX], axis)[0], min_score)
        second = self._search(np.split(picture, [start], axis)[1], min_score)
        column = (Y, X)[axis]
        second["box"][:, column] += start
        is_before = first["box"][:, column] < middle + _SEAM_SLACK_PX
        first = first[is_before]
        is_beyond = second["box"][:, column] > middle - _SEAM_SLACK_PX
        second = second[is_beyond]
        return np.concatenate([first, second])

    def _run(self, picture: Array) -> Array:
        """Return the graph's output for a picture, which is padded on the right and below, and never rescaled."""
        height, width = picture.shape[:2]
        stride = self.metadata.stride
        size = self.fixed_px or [math.ceil(max(side, self._least_px) / stride) * stride for side in (height, width)]
        batch = np.full((self._batch, 3, *size), _GREY, _INPUT_TYPES[self._input.type])
        batch[0, :, :height, :width] = picture.transpose(2, 0, 1)
        batch /= 255
        with self._turns:
            return self._session.run(None, {self._input.name: batch})[0][0].astype(np.float32)


def _read_metadata(facts: dict[str, str]) -> Metadata:
    if not {"task", "names", "imgsz"} <= facts.keys():
        raise UnfitGraphError(
            "is an ONNX file, but not one that Ultralytics exported: it does not name its task, classes and size. "
            f"Only an Ultralytics OBB model can be added, as made by `{EXPORT_COMMAND.format('MODEL.pt')}`."
        )
    if facts["task"] != "obb":
        raise UnfitGraphError(
            f"is an Ultralytics model for the task {facts['task']!r}, which gives no oriented boxes. "
            "Export a model of the task 'obb'."
        )
    try:
        values = {key: ast.literal_eval(facts[key]) for key in Metadata.__struct_fields__ if key in facts}
        return msgspec.json.decode(msgspec.json.encode(values), type=Metadata)
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError) as error:
        raise UnfitGraphError(f"has metadata that cannot be read ({error}). Export it again.") from error


def _from_cells(output: Array) -> Array:
    scores = output[4:-1]
    return _detections(output[:4].T, output[-1], scores.max(0), scores.argmax(0))


def _from_rows(output: Array) -> Array:
    scores, labels, angles = output[:, 4:].T
    return _detections(output[:, :4], angles, scores, labels)


def _detections(places: Array, angles: Array, scores: Array, labels: Array) -> Array:
    found = np.zeros(len(places), DETECTION)
    found["box"] = np.column_stack([places, angles])
    found["score"] = scores
    found["label"] = labels
    return found


def _wanted(found: Array, min_score: float) -> Array:
    """Rows that the graph has no use for are zeros."""
    has_area = np.isfinite(found["box"]).all(1) & (found["box"][:, SIDES] > _THINNEST_PX).all(1)
    return found[has_area & (found["score"] >= min_score)]


def _survivors(found: Array) -> Array:
    return fast_nms(found["box"], found["score"], found["label"], _MAX_PROB_IOU)
