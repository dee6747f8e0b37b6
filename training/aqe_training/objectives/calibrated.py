"""The box loss of the default code: overlap, shape, and the likelihood of the true angle."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from aqe_engine.geometry.boxes import frame_difference
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.network.calibrated import CalibratedCode
from aqe_training.config import LossConfig
from aqe_training.objectives.double_a import aspect_factor

_OUTLIER_SHARE = 0.02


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
    shape = F.smooth_l1_loss(codes[..., 2:7], code.encode_shape(truth, references), reduction="none", beta=0.1).sum(-1)
    angle = (
        angle_nll(frame_difference(boxes[..., 4], truth[..., 4]), sigma) * 2 * aspect_factor(truth, config.sensitivity)
    )
    return 2 * (1 - rotated_iou(boxes, truth, torch)) + 0.25 * shape + 0.05 * angle
