"""The losses of the paper's box codes and of its auxiliary heads. Angles are those of the long side."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA
from aqe_engine.network.codes import SCALE, CalibratedCode, Code
from aqe_engine.network.paper.codes import (
    FRAME,
    AqeCode,
    CslCode,
    InProposalFrame,
    LongEdgeCode,
    WithAuxiliary,
    bin_middle,
    long_edge,
    rotate_about,
    within_half_turn,
)
from aqe_training.config import LossConfig
from aqe_training.losses.box import aspect_factor, calibrated_loss

AUXILIARY_WIDTHS = {"classification": 180, "regression": 1}
# Against 1 for the rest of the box:
CLASS_WEIGHT = 2.0
ANGLE_WEIGHT = 0.2
L1_BETA = 1 / 9
_CSL_WINDOW_RAD = math.radians(6)
# A narrower Gaussian falls between the bins, and then no gradient holds its angle. Heads on rotated regions get there.
_MIN_SIGMA_RAD = math.radians(1)


def box_loss(code: Code, codes: Tensor, references: Tensor, truth: Tensor, config: LossConfig) -> Tensor:
    """Return the loss of each row of `codes` against its true box, in any code. A host knows no more about angles."""
    match code:
        case InProposalFrame(inner=inner):
            in_frame = rotate_about(truth, references[..., CENTRE], -references[..., FRAME])
            return box_loss(inner, codes, references[..., :FRAME], in_frame, config)
        case WithAuxiliary(inner=inner):
            own = box_loss(inner, code.take(codes, *inner.parts), references, truth, config)
            return own + auxiliary_loss(code.take(codes, "auxiliary"), truth, config)
        case CalibratedCode():
            return calibrated_loss(code, codes, references, truth, config)
        case LongEdgeCode():
            return long_edge_loss(code, codes, references, truth, config)
    raise TypeError(f"There is no loss for {code}.")


def long_edge_loss(code: LongEdgeCode, codes: Tensor, references: Tensor, truth: Tensor, config: LossConfig) -> Tensor:
    truth = long_edge(truth)
    scale = references[..., SCALE, None]
    offsets = (truth[..., CENTRE] - references[..., CENTRE]) / scale
    targets = torch.cat([offsets, (truth[..., SIDES] / scale).log()], -1)
    place = F.smooth_l1_loss(code.take(codes, "offset", "sides"), targets, reduction="none", beta=L1_BETA).sum(-1)
    if isinstance(code, AqeCode):
        entropy = aqe_cross_entropy(*code.decode_angle(codes), truth[..., THETA], code.bins)
        return place + ANGLE_WEIGHT * double_a(entropy, truth, config.sensitivity, config.gamma)
    if isinstance(code, CslCode):
        return place + ANGLE_WEIGHT * csl_loss(code.take(codes, "angle"), truth[..., THETA])
    return place + regression_loss(code.take(codes, "angle"), truth[..., THETA])


def double_a(cross_entropy: Tensor, boxes: Tensor, sensitivity: str, gamma: float) -> Tensor:
    """Return `2A (1 - p)^(gamma (1 - A)) CE`, where p is the true bin's share; without a sensitivity, just CE."""
    if sensitivity == "none":
        return cross_entropy
    factor = aspect_factor(boxes, sensitivity)
    return 2 * factor * (1 - (-cross_entropy).exp()) ** (gamma * (1 - factor)) * cross_entropy


def auxiliary_loss(outputs: Tensor, truth: Tensor, config: LossConfig) -> Tensor:
    """Return each row's loss on the outputs of the heads in `config.auxiliary`."""
    losses = {"classification": csl_loss, "regression": regression_loss}
    parts = outputs.split([AUXILIARY_WIDTHS[name] for name in config.auxiliary], -1)
    theta = long_edge(truth)[..., THETA]
    each = [losses[name](part, theta) for name, part in zip(config.auxiliary, parts, strict=True)]
    return ANGLE_WEIGHT * torch.stack(each).sum(0)


def aqe_cross_entropy(mean_rad: Tensor, sigma_rad: Tensor, true_rad: Tensor, bins: int) -> Tensor:
    """Return minus the log of the true bin's share in a softmax over the heights of the predicted Gaussian."""
    heights = _gaussian(mean_rad, sigma_rad.clamp(min=_MIN_SIGMA_RAD)[..., None], bins)
    return -heights.log_softmax(-1).gather(-1, _bin_of(true_rad, bins)[..., None])[..., 0]


def csl_loss(logits: Tensor, true_rad: Tensor) -> Tensor:
    """Return the cross-entropy against the circular smooth label: a Gaussian window round the true bin."""
    bins = logits.shape[-1]
    window = _gaussian(bin_middle(_bin_of(true_rad, bins), bins), _CSL_WINDOW_RAD, bins)
    return -(window * logits.log_softmax(-1)).sum(-1) / window.sum(-1)


def regression_loss(outputs: Tensor, true_rad: Tensor) -> Tensor:
    """The difference is not wrapped. That seam is the weakness that the paper sets out to remove."""
    return F.smooth_l1_loss(outputs[..., 0], true_rad, reduction="none", beta=L1_BETA)


def _gaussian(mean_rad: Tensor, sigma_rad: Tensor | float, bins: int) -> Tensor:
    middles = bin_middle(torch.arange(bins, device=mean_rad.device), bins)
    return torch.exp(-0.5 * (within_half_turn(middles - mean_rad[..., None]) / sigma_rad) ** 2)


def _bin_of(angle_rad: Tensor, bins: int) -> Tensor:
    return ((angle_rad + math.pi / 2) * (bins / math.pi)).long().clamp(0, bins - 1)
