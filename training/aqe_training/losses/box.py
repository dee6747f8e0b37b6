"""The box loss of the default code: overlap, shape, and the likelihood of the true angle."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import SIDES, THETA, frame_difference
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.network.codes import CalibratedCode
from aqe_training.config import LossConfig

BoxLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes rows of codes, their references and their true boxes to the loss of each row."""

_OUTLIER_SHARE = 0.02
SENSITIVITIES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda ratio: 1.078 - 1.376 * ratio,
    "quadratic": lambda ratio: 0.916 - 2.013 * ratio**2,
    "gaussian": lambda ratio: (-3.386 * ratio**2).exp() - 0.044,
}


def angle_nll(error_rad: Tensor, sigma_rad: Tensor) -> Tensor:
    """Return minus the log density of an error within ±pi/4, under a Gaussian cut to that range and a few outliers."""
    mass = torch.erf(math.pi / 4 / math.sqrt(2) / sigma_rad)
    gaussian = torch.exp(-0.5 * (error_rad / sigma_rad) ** 2) / (sigma_rad * math.sqrt(2 * math.pi) * mass)
    return -torch.log((1 - _OUTLIER_SHARE) * gaussian + _OUTLIER_SHARE / (math.pi / 2))


def calibrated_loss(
    code: CalibratedCode, codes: Tensor, references: Tensor, truth: Tensor, config: LossConfig
) -> Tensor:
    """Return the loss of each row of `codes` against its true box."""
    boxes, sigma = code.decode(codes, references)
    targets = code.encode_shape(truth, references)
    overlap = 1 - rotated_iou(boxes, truth, torch)
    shape = F.smooth_l1_loss(code.take(codes, *targets), torch.cat([*targets.values()], -1), reduction="none", beta=0.1)
    error_rad = frame_difference(boxes[..., THETA], truth[..., THETA])
    angle = angle_nll(error_rad, sigma) * 2 * aspect_factor(truth, config.sensitivity)
    return 2 * overlap + 0.25 * shape.sum(-1) + 0.05 * angle


def aspect_factor(boxes: Tensor, sensitivity: str) -> Tensor:
    """Return Double-A's weight A, from 0.5 for a square to 1 for a long box; without a sensitivity, 0.5 for all.

    The longer a box, the more an error in its angle costs it in IoU.
    """
    ratio = boxes[..., SIDES].amin(-1) / boxes[..., SIDES].amax(-1)
    return ratio * 0 + 0.5 if sensitivity == "none" else (2 * SENSITIVITIES[sensitivity](ratio)).clamp(0.5, 1)
