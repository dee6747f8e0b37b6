"""Preparing weights for int8: cross-layer equalisation, and rounding with error compensation."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.geometry.boxes import Array
from aqe_engine.network.dense import DenseDetector

_MOST_DOUBLINGS = 4
# How much of the gap to close. A depthwise reader has a scale for each channel, so its weights lose nothing.
_DEPTHWISE_SHARE = 1.0
_DENSE_SHARE = 0.6
_RESIDUAL_SHARE = 0.2
LEVELS = 64
"""Each side of zero. That is 7 bits: on processors without VNNI, 8 overflow and halve the accuracy."""

_DAMPING = 0.01
_PATCHES_A_PICTURE = 2000


@dataclass
class _Channels:
    """One set of channels: the norms that add to it (several, along a residual path) and the layers that read it."""

    writers: list[nn.BatchNorm2d] = field(default_factory=list)
    readers: list[nn.Conv2d] = field(default_factory=list)


@torch.no_grad()
def equalise(network: DenseDetector, pictures: Array) -> None:
    """Rescale the backbone's channels in place, so that those that share an int8 range fill it more evenly.

    A channel's batch norm is multiplied by a power of two, by how far (N, H, W, 3) `pictures` drive it, and the weights
    that read it are divided by the same. The network computes exactly what it did before.
    """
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
        share = _DEPTHWISE_SHARE if is_depthwise else _DENSE_SHARE
        if len(channels.writers) > 1:
            share = _RESIDUAL_SHARE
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
    sets = [current]
    outputs = []
    for stage in backbone.get_submodule("blocks").children():
        for block in stage.children():
            entry = current
            convs = _layers(block, nn.Conv2d)
            norms = _layers(block, nn.BatchNorm2d)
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


@torch.no_grad()
def round_convolutions(network: nn.Module, convolutions: list[nn.Conv2d], pictures: Array) -> None:
    """Round some of a network's convolutions in place, with the least change to what they compute on `pictures`."""
    moments: dict[nn.Conv2d, Tensor] = {}

    def gather(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        moments[conv] = moments.get(conv, 0) + input_moments(conv, inputs[0])

    hooks = [conv.register_forward_pre_hook(gather) for conv in convolutions]
    for picture in torch.tensor(pictures).split(1):
        network(picture)
    for hook, conv in zip(hooks, convolutions, strict=True):
        hook.remove()
        conv.weight.copy_(rounded(conv.weight, moments[conv]))


def input_moments(conv: nn.Conv2d, features: Tensor) -> Tensor:
    """Return (groups, K, K): the summed products of the K inputs that each output's weights multiply."""
    patches = F.unfold(features, conv.kernel_size, conv.dilation, conv.padding, conv.stride)  # type: ignore[arg-type]
    patches = patches[..., :: patches.shape[2] // _PATCHES_A_PICTURE | 1]
    patches = patches.unflatten(1, (conv.groups, -1)).permute(1, 2, 0, 3).flatten(2)
    return patches @ patches.mT


def rounded(weight: Tensor, moments: Tensor) -> Tensor:
    """Round one input's weights at a time, and let those still unrounded make up for the error (as in GPTQ).

    Neighbouring pixels and channels are so alike that this leaves a fraction of the error of plain rounding.
    """
    groups, inputs, _ = moments.shape
    left = weight.reshape(groups, -1, inputs).double().clone()
    largest, where = left.abs().max(2)
    step = largest.clamp(min=1e-12) / LEVELS
    extreme = left.gather(2, where[..., None])[..., 0]
    damping = _DAMPING * moments.diagonal(dim1=1, dim2=2).mean(1).double() + 1e-9
    inverse = torch.linalg.inv(moments.double() + damping[:, None, None] * torch.eye(inputs))
    factor = torch.linalg.cholesky((inverse + inverse.mT) / 2, upper=True)
    for k in range(inputs):
        # The largest weight stays as it is, since the quantiser takes the step from it.
        level = torch.where(where == k, extreme, (left[..., k] / step).round().clamp(-LEVELS, LEVELS) * step)
        error = (left[..., k] - level) / factor[:, k, k, None]
        left[..., k:] -= error[..., None] * factor[:, None, k, k:]
    return left.reshape(weight.shape).float()
