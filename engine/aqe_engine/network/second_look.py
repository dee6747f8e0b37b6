"""The second look: a small network that judges one box from an upright chip of it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.imagery.chips import CHIP_PX
from aqe_engine.network.codes import CalibratedCode
from aqe_engine.network.dense import conv_bn_relu

_HIDDEN = 256
_USUAL_LOG_SIDE = 3.0


class Opinion(NamedTuple):
    """The raw output for M chips."""

    logits: Tensor  # (M, classes)
    codes: Tensor  # (M, code width), relative to `references_of` the boxes
    fronts: Tensor  # (M, 4) logits of the front lying to the chip's right, bottom, left and top
    features: Tensor  # (M, F)


class SecondLook(nn.Module):
    """Takes (M, 48, 48, 3) chips from 0 to 255, and their boxes' (M, 2) sides in pixels, the long one first.

    It is told neither the class nor the score, so it can look at any box, whoever made it.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.code = CalibratedCode()
        self.fine = nn.Sequential(conv_bn_relu(12, 48, 3, 2), conv_bn_relu(48, 48, 3))
        self.middle = nn.Sequential(conv_bn_relu(48, 96, 3, 2), conv_bn_relu(96, 96, 3))
        self.coarse = conv_bn_relu(96, 128, 3, 2)
        self.look = nn.Sequential(nn.Linear(128 * 3 * 3, _HIDDEN, bias=False), nn.BatchNorm1d(_HIDDEN))
        self.size = nn.Linear(2, _HIDDEN)
        self.hidden = nn.Sequential(nn.ReLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU())
        self._widths = [classes, self.code.width, 4]
        self.outputs = nn.Linear(_HIDDEN, sum(self._widths))
        nn.init.normal_(self.outputs.weight, std=0.01)
        self.outputs.bias.data = F.pad(torch.full([classes], -3.0), (0, self.code.width + 4))

    def forward(self, chips: Tensor, sides_px: Tensor) -> Opinion:
        # Four pixels are taken as one, since convolutions are slow on three channels.
        pixels = chips.reshape(-1, CHIP_PX // 2, 2, CHIP_PX // 2, 6).transpose(2, 3).flatten(3)
        middle = self.middle(self.fine(pixels.permute(0, 3, 1, 2).to(sides_px.dtype) / 255))
        look = self.look(self.coarse(middle).permute(0, 2, 3, 1).flatten(1))
        log_sides = sides_px.log()
        hidden = self.hidden(look + self.size(log_sides - _USUAL_LOG_SIDE))
        logits, codes, fronts = self.outputs(hidden).split(self._widths, 1)
        codes = codes + self.code.stretch(log_sides[:, 0] - log_sides[:, 1])
        return Opinion(logits, codes, fronts, torch.cat([hidden, middle[..., 2:4, 1:5].mean((2, 3))], 1))


class Packed(nn.Module):
    """A second look with its decoding, and the one output that `aqe_engine.backends.opinions` describes."""

    def __init__(self, network: SecondLook) -> None:
        super().__init__()
        self.network = network

    def forward(self, chips: Tensor, sides_px: Tensor) -> Tensor:
        logits, codes, fronts, features = self.network(chips, sides_px)
        boxes, sigma = self.network.code.decode(codes, references_of(sides_px))
        return torch.cat([boxes, sigma[:, None], fronts.softmax(1), logits.sigmoid(), features], 1)


def references_of(sides_px: Tensor) -> Tensor:
    """Return the (..., 3) references of codes in a chip's frame, whose origin is the centre of its box."""
    return F.pad((sides_px[..., :1] * sides_px[..., 1:]).sqrt(), (2, 0))
