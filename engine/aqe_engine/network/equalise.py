"""Rescaling a backbone's channels so that those that share an int8 range fill it more evenly.

A channel's batch norm is multiplied by a power of two, and the weights that read it are divided by the same. The
network computes exactly what it did before.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from aqe_engine.geometry.boxes import Array
from aqe_engine.network.dense import DenseDetector

_MOST_DOUBLINGS = 4
# How much of the gap to close. A depthwise reader has a scale for each channel, so its weights lose nothing.
_DEPTHWISE_SHARE, _DENSE_SHARE, _RESIDUAL_SHARE = 1.0, 0.6, 0.2


@dataclass
class _Channels:
    """One set of channels: the norms that add to it (several, along a residual path) and the layers that read it."""

    writers: list[nn.BatchNorm2d] = field(default_factory=list)
    readers: list[nn.Conv2d] = field(default_factory=list)


@torch.no_grad()
def equalise(network: DenseDetector, pictures: Array) -> None:
    """Rescale in place, by how far (N, H, W, 3) `pictures` drive each channel."""
    sets = _channel_sets(network)
    peaks: dict[nn.Module, list[Tensor]] = {channels.writers[-1]: [] for channels in sets}
    hooks = [
        norm.register_forward_hook(lambda norm, _, output: peaks[norm].append(output.abs().amax((0, 2, 3))))
        for norm in peaks
    ]
    for picture in torch.tensor(pictures).split(1):
        network(picture)
    for hook, channels in zip(hooks, sets, strict=True):
        hook.remove()
        peak = torch.stack(peaks[channels.writers[-1]]).quantile(0.7, dim=0).clamp(min=1e-6)
        is_depthwise = all(conv.groups > 1 for conv in channels.readers)
        share = _RESIDUAL_SHARE if channels.writers[1:] else _DEPTHWISE_SHARE if is_depthwise else _DENSE_SHARE
        doublings = (share * (peak.max() / peak).log2()).round().clamp(max=_MOST_DOUBLINGS)
        factor = 2 ** (doublings - doublings.median())
        for norm in channels.writers:
            norm.weight.mul_(factor)
            norm.bias.mul_(factor)
        for conv in channels.readers:
            conv.weight.div_(factor[:, None, None, None] if conv.groups > 1 else factor[:, None, None])


def _channel_sets(network: DenseDetector) -> list[_Channels]:
    backbone = network.backbone
    current = _Channels(_layers(backbone.get_submodule("bn1"), nn.BatchNorm2d))
    sets, outputs = [current], []
    for stage in backbone.get_submodule("blocks").children():
        for block in stage.children():
            entry = current
            convs, norms = _layers(block, nn.Conv2d), _layers(block, nn.BatchNorm2d)
            for conv, norm in zip(convs, norms, strict=True):
                current.readers.append(conv)
                current = entry if block.has_skip and norm is norms[-1] else _Channels()
                current.writers.append(norm)
                if current is not entry:
                    sets.append(current)
        outputs.append(current)
    # The neck reads the stages at strides 8 and 16, and the last; the one before that only feeds the last.
    for channels, lateral in zip((outputs[1], outputs[2], outputs[-1]), network.neck.lateral, strict=True):
        channels.readers += _layers(lateral, nn.Conv2d)
    return sets


def _layers[Layer: nn.Module](module: nn.Module, kind: type[Layer]) -> list[Layer]:
    return [each for each in module.modules() if isinstance(each, kind)]
