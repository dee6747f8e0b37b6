"""What every network has in common: pixels in, decoded candidates out."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from aqe_engine.geometry.boxes import CENTRE
from aqe_engine.network.codes import Code

PRIOR_LOGIT = -4.6  # a score of 0.01, so that empty ground does not swamp the first steps of training


class Prediction(NamedTuple):
    """A network's raw output for N images, in R rows: one for each cell, anchor or proposal."""

    logits: Tensor  # (N, R, classes)
    codes: Tensor  # (N, R, code width)
    references: Tensor  # (N, R, 3 or more): the x, y and scale, in pixels, that each row's code is relative to


class Selection(NamedTuple):
    """The K rows of a prediction that may be objects, decoded."""

    image: Tensor  # (K,) the row's image in the batch
    anchor: Tensor  # (K, 2) the x and y that the row's code is relative to
    box: Tensor  # (K, 5)
    sigma_rad: Tensor  # (K,)
    scores: Tensor  # (K, classes)

    def packed(self) -> Tensor:
        """Return the parts side by side, as the one output of a model's ONNX files."""
        return torch.cat([self.image[:, None].float(), self.anchor, self.box, self.sigma_rad[:, None], self.scores], 1)


class Detector(nn.Module):
    """A network whose `forward` takes (N, H, W, 3) RGB from 0 to 255, sides multiples of 32, to a `Prediction`."""

    code: Code
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]), persistent=False)
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """Return the (N, 3, H, W) input that ImageNet backbones expect, channels last in memory."""
        return ((pixels.to(self.mean.dtype) - self.mean) / self.std).permute(0, 3, 1, 2)

    def select(self, prediction: Prediction, min_score: Tensor) -> Selection:
        """Decode the rows in which some class reaches `min_score`, and no others."""
        image, row = torch.nonzero(prediction.logits.amax(2).float().sigmoid() >= min_score).unbind(1)
        logits, codes, references = (part[image, row].float() for part in prediction)
        boxes, sigma = self.code.decode(codes, references)
        return Selection(image, references[:, CENTRE], boxes, sigma, logits.sigmoid())


def cell_references(features: Tensor, stride: int) -> Tensor:
    """Return (H * W, 3): the centre and the stride of each cell of a feature map, row by row."""
    rows, columns = (torch.arange(side, device=features.device).float() for side in features.shape[2:])
    y, x = torch.meshgrid((rows + 0.5) * stride, (columns + 0.5) * stride, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)], 2).reshape(-1, 3)
