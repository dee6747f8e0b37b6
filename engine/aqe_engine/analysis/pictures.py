"""A report's pictures of the ground: maps and chips, as JPEG inside `data:` addresses."""

import base64
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.features import geometry_mask

from aqe_engine.analysis.survey import Survey, transformed
from aqe_engine.geometry.boxes import CENTRE, Array, W, corners
from aqe_engine.geometry.ground import is_on_earth

_MAP_PX = 1800
_MOST_ELONGATED = 3
_MARGIN_SHARE = 0.02
_SMALLEST_BOX_PX = 7  # a smaller box is drawn as a dot
_MOST_LABELS = 40
_CHIP_PX = 224
_CHIP_LENGTHS = 2.0
_SUBPIXEL_BITS = 4
_PAPER = 245
_VEIL = 0.6


class Label(NamedTuple):
    """Text at a place on a map, in per cent of its width and height."""

    text: str
    left: float
    top: float


class Map(NamedTuple):
    """`aspect` is its width over its height, and `scale` a round distance and its per cent of the width."""

    address: str
    aspect: float
    labels: list[Label]
    scale: tuple[str, float] | None
    has_north: bool
    has_veil: bool


class MapSheet:
    """The imagery of the ground that a survey saw, veiled where it saw none, with zones outlined and named."""

    def __init__(self, survey: Survey, boxes: Array, zones: Sequence[tuple[str, shapely.Geometry]]) -> None:
        self._survey = survey
        self._zones = zones
        seen = survey.seen if survey.seen.area else survey.footprint
        points = np.concatenate([shapely.get_coordinates(seen), boxes[:, CENTRE]])
        size = np.ptp(points, axis=0) * (1 + 2 * _MARGIN_SHARE)
        size = np.maximum(size, size.max() / _MOST_ELONGATED)
        centre = (points.min(0) + points.max(0)) / 2
        self._pixel = size.max() / _MAP_PX
        self._size = width, height = np.round(size / self._pixel).astype(int).tolist()
        self._to_plane = Affine.translation(*centre) @ Affine.scale(self._pixel, -self._pixel)
        self._to_plane @= Affine.translation(-width / 2, -height / 2)

        self._ground = survey.picture(centre, width, height, self._pixel)
        is_unseen = geometry_mask([seen.buffer(self._pixel)], (height, width), self._to_plane)
        is_blank = ~self._ground.any(2)
        self._has_veil = bool((is_unseen & ~is_blank).mean() > 0.002)
        self._ground[is_unseen] = self._ground[is_unseen] * (1 - _VEIL) + _PAPER * _VEIL
        self._ground[is_unseen & is_blank] = _PAPER
        rings = shapely.get_rings(shapely.get_parts([shape for _, shape in zones]))
        _outline(self._ground, [self._in_pixels(shapely.get_coordinates(ring)) for ring in rings], "#ffffff", 3)

    def with_boxes(self, boxes: Array, colours: Array, order: Sequence[str]) -> Map:
        """Draw the boxes of each colour in this `order`."""
        picture = self._ground.copy()
        is_small = boxes[:, W] < _SMALLEST_BOX_PX * self._pixel
        for colour in dict.fromkeys(order):
            _outline(picture, list(self._in_pixels(corners(boxes[(colours == colour) & ~is_small]))), colour, 2)
            dots = self._in_pixels(boxes[(colours == colour) & is_small][:, CENTRE])
            _outline(picture, list(np.repeat(np.unique(dots.round(), axis=0)[:, None], 2, axis=1)), colour, 4)
        crs = self._survey.plane.crs
        has_north = bool(crs and is_on_earth(crs))
        aspect = self._size[0] / self._size[1]
        return Map(_address(picture), aspect, self._labels(), self._scale(), has_north, self._has_veil)

    def _in_pixels(self, points: Array) -> Array:
        return transformed(points, ~self._to_plane)

    def _labels(self) -> list[Label]:
        sheet = shapely.box(*(self._to_plane @ (0, self._size[1])), *(self._to_plane @ (self._size[0], 0)))
        parts = [(name, shape & sheet) for name, shape in self._zones if (shape & sheet).area]
        labels = []
        for name, part in parts if len(parts) <= _MOST_LABELS else []:
            place = self._in_pixels(shapely.get_coordinates(part.point_on_surface()))[0]
            labels.append(Label(name, *(100 * place / self._size).round(1)))
        return labels

    def _scale(self) -> tuple[str, float] | None:
        if not self._survey.plane.is_in_metres:
            return None
        width_m = self._size[0] * self._pixel
        power = 10 ** math.floor(math.log10(width_m / 4))
        length_m = max(step * power for step in (1, 2, 5) if step * power <= width_m / 4)
        return f"{length_m:g} m" if length_m < 1000 else f"{length_m / 1000:g} km", round(100 * length_m / width_m, 2)


def chip(survey: Survey, box: Array, colour: str | None) -> str:
    """Return the ground round a box, with north up, and with its outline if it has a `colour`."""
    pixel = max(box[W] * _CHIP_LENGTHS, 16 * survey.pixel) / _CHIP_PX
    picture = survey.picture(box[CENTRE], _CHIP_PX, _CHIP_PX, pixel)
    if colour:
        _outline(picture, [(corners(box) - box[CENTRE]) / pixel * (1, -1) + _CHIP_PX / 2], colour, 2)
    return _address(picture)


def _outline(picture: Array, rings: list[Array], colour: str, width: int) -> None:
    """Draw lines with a dark casing, which shows on white boats and in print."""
    points = [((ring - 0.5) * 2**_SUBPIXEL_BITS).clip(-(2**24), 2**24).round().astype(np.int32) for ring in rings]
    for rgb, thickness in (((20, 20, 20), width + 2), (tuple(bytes.fromhex(colour[1:])), width)):
        cv2.polylines(picture, points, True, rgb, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _address(picture: Array) -> str:
    settings = [cv2.IMWRITE_JPEG_QUALITY, 82, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return "data:image/jpeg;base64," + base64.b64encode(cv2.imencode(".jpg", picture[..., ::-1], settings)[1]).decode()
