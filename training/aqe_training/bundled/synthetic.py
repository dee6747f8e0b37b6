"""Drawn pictures of what looks like objects and is not: whitecaps, road markings, burnt-in text and clouds."""

import string
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from aqe_engine.geometry.boxes import Array
from aqe_training.bundled.ground import background
from aqe_training.sample import Sample

_SIDE_PX = 512
_PICTURES_A_KIND = 48


def drawn_ground(folder: Path, classes: Sequence[str]) -> list[Sample]:
    """Write the pictures into a folder, the same ones every time, and return them as background for all classes."""
    folder.mkdir(parents=True, exist_ok=True)
    samples = []
    for kind, draw in enumerate((_sea, _car_park, _text)):
        for number in range(_PICTURES_A_KIND):
            path = folder / f"{draw.__name__.strip('_')}-{number}.jpg"
            if not path.exists():
                random = np.random.default_rng([kind, number])
                pixels = cv2.GaussianBlur(_clouded(draw(random), random), (0, 0), random.uniform(0.3, 0.9))
                cv2.imwrite(str(path), pixels[..., ::-1].clip(1, 255).astype(np.uint8))
            samples.append(background(path, frozenset(classes)))
    return samples


def _noise(random: np.random.Generator, across_px: float, down_px: float) -> Array:
    """Return (H, W, 1) smooth noise of about unit spread, with blobs of the given size."""
    coarse = random.normal(size=(int(_SIDE_PX / down_px) + 2, int(_SIDE_PX / across_px) + 2)).astype(np.float32)
    return cv2.resize(coarse, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_CUBIC)[..., None]


def _rough(random: np.random.Generator, size_px: float, stretch: float = 1.0) -> Array:
    """Return noise with detail at four scales, from `size_px` down."""
    return np.sum([_noise(random, stretch * size_px / 2**i, size_px / 2**i) * 0.7 ** (i + 1) for i in range(4)], 0)


def _sea(random: np.random.Generator) -> Array:
    water = random.uniform(15, 70) * np.array([random.uniform(0.4, 0.9), random.uniform(0.9, 1.3), 1.3])
    stretch = random.uniform(1, 4)
    pixels = water * (1 + random.uniform(0.03, 0.25) * _rough(random, random.uniform(8, 30), stretch))
    foam = (_rough(random, random.uniform(8, 24), stretch) - random.uniform(1.4, 2.3)) * random.uniform(1, 4)
    return pixels + foam.clip(0, 1) * (random.uniform(170, 255) - pixels)


def _plain(random: np.random.Generator) -> Array:
    """Return asphalt, concrete or soil, with stains."""
    colour = random.uniform(25, 170) * random.uniform(0.92, 1.08, 3)
    return colour * (1 + random.uniform(0.02, 0.12) * _rough(random, random.uniform(10, 80), random.uniform(1, 3)))


def _car_park(random: np.random.Generator) -> Array:
    """Return empty bays, and lanes with dashes, arrows and crossings."""
    paint = np.zeros((_SIDE_PX, _SIDE_PX), np.uint8)
    bay = int(random.integers(8, 16))
    slant = int(random.choice([0, 0, bay]))
    thickness = int(random.integers(1, 4))
    for y in range(0, _SIDE_PX, 7 * bay):
        cv2.line(paint, (0, y + 2 * bay), (_SIDE_PX, y + 2 * bay), 255)
        for x in range(0, _SIDE_PX, bay):
            cv2.line(paint, (x, y), (x + slant, y + 4 * bay), 255, 1, cv2.LINE_AA)
        lane = y + 11 * bay // 2
        for x in range(0, _SIDE_PX, int(random.integers(4, 9)) * bay):
            if random.random() < 0.1:
                for stripe in range(lane - bay, lane + bay, 2 * thickness + 1):
                    cv2.rectangle(paint, (x, stripe), (x + bay, stripe + thickness - 1), 255, cv2.FILLED)
            else:
                tip = random.choice([0.01, 0.01, 0.35])
                cv2.arrowedLine(paint, (x, lane), (x + 3 * bay // 2, lane), 255, thickness, cv2.LINE_AA, tipLength=tip)
    pixels = _plain(random)
    colour = (255, 255, random.choice([255, 255, 90]))
    return pixels + paint[..., None] / 255 * random.uniform(0.3, 0.95) * (colour - pixels)


def _text(random: np.random.Generator) -> Array:
    """Return captions and dates, some outlined or on a label, as maps and providers burn them in."""
    pixels = (_sea if random.random() < 0.3 else _plain)(random).clip(0, 255).astype(np.uint8)
    letters = list(string.ascii_letters + 3 * string.digits + "    .,:-/()OO00")
    y = 0
    while y < _SIDE_PX:
        size = float(np.exp(random.uniform(np.log(0.35), np.log(2.5))))
        y += int(40 * size + random.integers(4, 30))
        words = "".join(random.choice(letters, random.integers(4, 30)))
        origin = (int(random.integers(0, _SIDE_PX // 2)), y)
        font = int(random.integers(0, 6))
        weight = int(random.integers(1, int(2 + 2 * size)))
        ink = [(255, 255, 255), (10, 10, 10), tuple(random.integers(0, 256, 3).tolist())][random.integers(3)]
        opposite = tuple(255 - value for value in ink)
        if random.random() < 0.2:
            (width, height), _ = cv2.getTextSize(words, font, size, weight)
            cv2.rectangle(pixels, (origin[0] - 3, y - height - 3), (origin[0] + width + 3, y + 5), opposite, cv2.FILLED)
        elif random.random() < 0.4:
            cv2.putText(pixels, words, (origin[0] + 1, y + 1), font, size, opposite, weight, cv2.LINE_AA)
        cv2.putText(pixels, words, origin, font, size, ink, weight, cv2.LINE_AA)
    return pixels.astype(np.float32)


def _clouded(pixels: Array, random: np.random.Generator) -> Array:
    cover = (_rough(random, random.uniform(40, 200)) - 0.8).clip(0, 1) * (random.random() < 0.2)
    return pixels + cover * (250 - pixels)
