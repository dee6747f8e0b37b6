"""Changes of light and of sensor, so that a model carries over to imagery unlike its own."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import Array
from aqe_training.crops.batch import upload

_LUMA = np.array([0.299, 0.587, 0.114])
_GREY_SHARE = 0.14
_FOCUS_SHARE = 0.3


def recoloured(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """Return (N, 3, S, S) pixels from 0 to 1 with each crop's colour, light, sharpness and noise varied."""
    count = len(pixels)

    def draw(low: float, high: float, share: float = 1.0) -> Array:
        return np.where(random.random(count) < share, random.uniform(low, high, count), 0)[:, None, None, None]

    def on_device(values: Array) -> Tensor:
        return upload(values, pixels.device)

    is_colour = draw(1, 1, 1 - _GREY_SHARE)
    saturation = draw(0.5, 1.6) * is_colour
    gain = draw(0.8, 1.2) * (1 + random.normal(0, 0.05, (count, 3, 1, 1)) * is_colour)
    contrast = draw(0.8, 1.25)

    grey = (pixels * on_device(_LUMA[:, None, None])).sum(1, keepdim=True)
    pixels = torch.lerp(grey, pixels, on_device(saturation)).clamp_(0, 1).pow_(on_device(np.exp(draw(-0.3, 0.3))))
    pixels = torch.addcmul(on_device(0.4 * gain * (1 - contrast)), pixels, on_device(gain * contrast))
    pixels.lerp_(_blurred(pixels), on_device(draw(-0.7, 1.0, _FOCUS_SHARE)))
    return pixels.addcmul_(torch.randn_like(grey), on_device(draw(0, 0.02, 0.5))).clamp_(0, 1)


def _blurred(pixels: Tensor) -> Tensor:
    """Return the mean of 3 x 3 pixels. On a CPU, `avg_pool2d` takes six times as long."""
    padded = F.pad(pixels, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
    return (rows[..., :-2, :] + rows[..., 1:-1, :] + rows[..., 2:, :]).div_(9)
