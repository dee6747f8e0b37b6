"""Imagery at its worst: very dark or hazy, in deep shadow, enlarged from coarse pixels, or heavily compressed."""

import math
from functools import cache

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import Array
from aqe_training.crops.batch import upload

_MID_GREY = 0.4
_MID_GREY_LIMITS = (0.07, 0.65)
_BLOCK_PX = 8


def degraded(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """Degrade some of (N, 3, S, S) pixels from 0 to 1 in place, each crop in any number of ways."""
    for change, share in ((_shaded, 0.15), (_coarsened, 0.1), (_relit, 0.3), (_hazy, 0.06), (_compressed, 0.07)):
        if len(chosen := np.flatnonzero(random.random(len(pixels)) < share)):
            rows = upload(chosen, pixels.device)
            pixels[rows] = change(pixels[rows], random)
    return pixels


def _for_each(values: Array, pixels: Tensor) -> Tensor:
    """Return a value for each crop, or for each of its bands, ready to broadcast."""
    return upload(values.reshape(len(pixels), -1, 1, 1), pixels.device)


def _relit(pixels: Tensor, random: np.random.Generator) -> Tensor:
    gamma = np.exp(random.uniform(math.log(0.5), math.log(2.8), len(pixels)))
    gain = np.exp(random.uniform(math.log(0.25), math.log(1.5), len(pixels)))
    gain = np.clip(gain * _MID_GREY**gamma, *_MID_GREY_LIMITS) / _MID_GREY**gamma
    return pixels.pow_(_for_each(gamma, pixels)).mul_(_for_each(gain, pixels)).clamp_(max=1)


def _hazy(pixels: Tensor, random: np.random.Generator) -> Tensor:
    haze = random.uniform(0.4, 0.9, (len(pixels), 1)) * random.uniform(0.9, 1.1, (len(pixels), 3))
    return pixels.lerp_(_for_each(haze, pixels), _for_each(random.uniform(0.15, 0.5, len(pixels)), pixels))


def _shaded(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """Cast shadows some tens of pixels wide, with sharp edges, lit by the blue sky alone."""
    side = pixels.shape[-1]
    cells = side // int(random.integers(32, 128)) + 2
    relief = upload(random.normal(-0.3, 1, (len(pixels), 1, cells, cells)), pixels.device)
    shadow = F.interpolate(relief, side, mode="bilinear").mul_(30).clamp_(0, 1)
    light = random.uniform(0.25, 0.65, (len(pixels), 1)) ** np.array([1.1, 1.0, 0.85])
    return pixels.addcmul_(pixels * shadow, _for_each(light - 1, pixels))


def _coarsened(pixels: Tensor, random: np.random.Generator) -> Tensor:
    side = pixels.shape[-1]
    coarse = F.interpolate(pixels, round(side / random.uniform(1.3, 2.4)), mode="bilinear", antialias=True)
    return F.interpolate(coarse, side, mode="bilinear")


def _compressed(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """Round the cosine transform of each block, the finest detail most coarsely, as JPEG does."""
    basis = upload(_cosine_basis(), pixels.device)
    frequency = np.add.outer(np.arange(_BLOCK_PX), np.arange(_BLOCK_PX)).ravel()
    step = _for_each(random.uniform(0.01, 0.06, len(pixels)), pixels)[..., None] * upload(
        1 + frequency / 2, basis.device
    )
    blocks = F.pixel_unshuffle(pixels, _BLOCK_PX).unflatten(1, (3, -1)).movedim(2, -1)
    blocks = ((blocks @ basis.T / step).round_() * step) @ basis
    return F.pixel_shuffle(blocks.movedim(-1, 2).flatten(1, 2), _BLOCK_PX).clamp_(0, 1)


@cache
def _cosine_basis() -> Array:
    """Return the (64, 64) orthonormal matrix that takes a block's pixels to its frequencies."""
    steps = np.arange(_BLOCK_PX)
    waves = np.cos(np.outer(steps, steps + 0.5) * math.pi / _BLOCK_PX)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves)
