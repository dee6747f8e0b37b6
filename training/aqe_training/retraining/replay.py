"""Generative replay: stand-ins for the data that a branch was trained on, which the user does not have.

The user's imagery may hold no true ship, only rejected ones, and then it is easiest to learn that there are no ships.
So features are synthesised in which the branch sees each of its classes, and it must go on seeing them there.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from aqe_engine.network.branched import Branch
from aqe_engine.network.codes import SCALE
from aqe_training.retraining.deadline import Deadline

_STEPS = 40
_RATE = 0.15
_OBJECTS_A_CROP = 10
_SCORE = 0.75
_STATISTICS_WEIGHT = 3.0


def synthesise_features(branch: Branch, like: Sequence[Tensor], count: int, deadline: Deadline) -> list[Tensor]:
    """Return a backbone's features for `count` crops, each level shaped and centred as in `like`.

    They start as noise, and are moved until the branch finds objects in them and its batch norms find them usual,
    or until the time is up.
    """
    branch = copy.deepcopy(branch).eval().requires_grad_(False)
    statistics_losses: list[Tensor] = []
    for norm in branch.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.register_forward_pre_hook(
                lambda norm, inputs: statistics_losses.append(_statistics_loss(norm, inputs[0]))
            )
    means = [level.float().mean((0, 2, 3), keepdim=True) for level in like]
    spreads = [_usual_spread(entry) for entry in branch.neck.get_submodule("lateral").children()]
    noises = [torch.randn(count, *level.shape[1:], device=level.device) / 2 for level in like]
    noises = [noise.contiguous(memory_format=torch.channels_last).requires_grad_() for noise in noises]

    def features() -> list[Tensor]:
        return [mean + spread * noise for mean, spread, noise in zip(means, spreads, noises, strict=True)]

    with torch.no_grad():
        first = branch(features())
    rows = torch.multinomial(first.references[..., SCALE].float(), _OBJECTS_A_CROP)  # coarse levels have few cells
    crops = torch.arange(count, device=rows.device)[:, None]
    labels = torch.randint_like(rows, first.logits.shape[2])
    optimiser = torch.optim.Adam(noises, _RATE)
    for _ in range(_STEPS):
        if deadline.left_s() <= 0:
            break
        statistics_losses.clear()
        logits = branch(features()).logits[crops, rows, labels].float()
        loss = F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, _SCORE))
        (loss + _STATISTICS_WEIGHT * torch.stack(statistics_losses).mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
    return [level.detach() for level in features()]


def _usual_spread(layer: nn.Module) -> Tensor:
    """Return the spread of noise that would give a layer its recorded variance. The user's imagery may be flat sea."""
    gain = layer.get_parameter("conv.weight").square().sum()
    return (layer.get_buffer("bn.running_var").sum() / gain).sqrt()


def _statistics_loss(norm: nn.BatchNorm2d, inputs: Tensor) -> Tensor:
    """Return how far the inputs' mean and spread are from those that the norm recorded in training."""
    std, mean = torch.std_mean(inputs.float(), (0, 2, 3))
    usual_std = (norm.get_buffer("running_var") + norm.eps).sqrt()
    return (((mean - norm.get_buffer("running_mean")) / usual_std).square() + (std / usual_std - 1).square()).mean()
