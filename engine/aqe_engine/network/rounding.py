"""Rounding a convolution's weights to few levels, with the least change to what it computes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 64
"""Each side of zero. That is 7 bits: on processors without VNNI, 8 overflow and halve the accuracy."""

_DAMPING = 0.01
_PATCHES_A_PICTURE = 2000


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
    step, extreme = largest.clamp(min=1e-12) / LEVELS, left.gather(2, where[..., None])[..., 0]
    damping = _DAMPING * moments.diagonal(dim1=1, dim2=2).mean(1).double() + 1e-9
    inverse = torch.linalg.inv(moments.double() + damping[:, None, None] * torch.eye(inputs))
    factor = torch.linalg.cholesky((inverse + inverse.mT) / 2, upper=True)
    for k in range(inputs):
        # The largest weight stays as it is, since the quantiser takes the step from it.
        level = torch.where(where == k, extreme, (left[..., k] / step).round().clamp(-LEVELS, LEVELS) * step)
        error = (left[..., k] - level) / factor[:, k, k, None]
        left[..., k:] -= error[..., None] * factor[:, None, k, k:]
    return left.reshape(weight.shape).float()
