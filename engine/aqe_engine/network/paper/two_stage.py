"""The hosts with proposals.

RoI-Transformer is Faster R-CNN with one more head, which pools from rotated regions. ReDet is RoI-Transformer on
rotation-equivariant features, from which that head pools the same whichever way an object points.
"""

import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import MultiScaleRoIAlign, box_convert
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from aqe_engine.geometry.boxes import CENTRE, SIDES, THETA, H, W
from aqe_engine.models.card import Architecture
from aqe_engine.network.codes import Code
from aqe_engine.network.detector import PRIOR_LOGIT, Detector, Prediction
from aqe_engine.network.paper.codes import InProposalFrame, long_edge
from aqe_engine.network.paper.equivariant import EquivariantPyramid, align_orientations
from aqe_engine.network.paper.proposals import RegionProposalNetwork
from aqe_engine.network.paper.pyramid import Pyramid, scale_of

Pool = Callable[[Sequence[Tensor], Tensor], Tensor]
SIDE = 7
_FINEST_STRIDE = 4
_FINEST_SCALE_PX = 56  # torchvision's rule: regions under twice this come from the finest level
# RoI-Transformer looks past the ends and the sides of a region.
_CONTEXT_ALONG = 1.2
_CONTEXT_ACROSS = 1.4


class RegionHead(nn.Module):
    """Predicts a class and a box from each of (N, R, 5) regions. Its logits are for `with_background`."""

    def __init__(self, pool: Pool, width: int, classes: int, code: Code) -> None:
        super().__init__()
        self.pool = pool
        self.code = code
        hidden = 4 * width
        self.tower = nn.Sequential(nn.Linear(width * SIDE**2, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())
        self.classes = nn.Linear(hidden, classes)
        self.box = nn.Linear(hidden, code.width)
        for layer, bias in ((self.classes, PRIOR_LOGIT), (self.box, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)

    def forward(self, levels: Sequence[Tensor], regions: Tensor) -> Prediction:
        features = self.tower(self.pool(levels[:-1], regions).flatten(2).to(levels[0].dtype))
        outputs = self.box(features).float()
        scale = scale_of(regions)
        # Pooling makes every region square, so the head speaks in shares of the region's own sides.
        offsets = self.code.take(outputs, "offset") * regions[..., SIDES] / scale
        codes = outputs.clone()
        codes[..., self.code.parts["offset"]] = offsets
        codes = codes + self.code.stretch((regions[..., W] / regions[..., H]).log())
        references = torch.cat([regions[..., CENTRE], scale, regions[..., THETA, None]], 2)
        return Prediction(self.classes(features).float(), codes, references)

    @torch.no_grad()
    def regions_from(self, prediction: Prediction) -> Tensor:
        return long_edge(self.code.decode(prediction.codes, prediction.references)[0])


class TwoStageDetector(Detector):
    code: Code

    def __init__(self, architecture: Architecture, classes: int, code: Code, *, imagenet: bool = False) -> None:
        super().__init__()
        self.code = InProposalFrame(code)
        width = architecture.pyramid_width
        if architecture.host == "redet":
            self.pyramid: nn.Module = EquivariantPyramid(architecture, imagenet)
        else:
            self.pyramid = Pyramid(architecture, (4, 8, 16, 32), LastLevelMaxPool(), imagenet)
        self.proposer = RegionProposalNetwork(width)
        self.upright = RegionHead(pool_upright, width, classes, self.code)
        pools: dict[str, Pool] = {"roi-transformer": pool_rotated, "redet": pool_invariant}
        pool = pools.get(architecture.host)
        self.rotated = RegionHead(pool, width, classes, self.code) if pool else None

    def forward(self, pixels: Tensor) -> Prediction:
        levels = self.pyramid(self.normalise(pixels))
        prediction = self.upright(levels, F.pad(self.proposer(levels)[0], (0, 1)))
        if self.rotated:
            prediction = self.rotated(levels, self.upright.regions_from(prediction))
        return prediction._replace(logits=with_background(prediction.logits).softmax(2)[..., 1:].logit(1e-7))


def with_background(logits: Tensor) -> Tensor:
    """Put the background's logit first. A softmax ignores a common shift, so it can stay at 0."""
    return F.pad(logits, (1, 0))


def pool_upright(levels: Sequence[Tensor], regions: Tensor) -> Tensor:
    """Return (N, R, C, 7, 7), in float32 because 16 bits cannot hold a place in a tile. Angles are not read."""
    maps = {
        str(index): level.to(torch.float32, memory_format=torch.contiguous_format) for index, level in enumerate(levels)
    }
    size_px = tuple(side * _FINEST_STRIDE for side in levels[0].shape[2:])
    bounds = box_convert(regions[..., :THETA], "cxcywh", "xyxy")
    pooled = MultiScaleRoIAlign(list(maps), SIDE, sampling_ratio=0)(maps, list(bounds), [size_px])
    return pooled.unflatten(0, regions.shape[:2])


def pool_invariant(levels: Sequence[Tensor], regions: Tensor) -> Tensor:
    """As `pool_rotated` for an `EquivariantPyramid`, with the orientations counted from each region's own angle."""
    return align_orientations(pool_rotated(levels, regions, first_centre=0.5), regions[..., THETA])


def pool_rotated(levels: Sequence[Tensor], regions: Tensor, first_centre: float = 0.0) -> Tensor:
    """Return (N, R, C, 7, 7), with each region's w along the rows. The levels are stacked, to be sampled at once.

    Cell i is centred on pixel (i + `first_centre`) * stride. The default is what strided convolutions give.
    """
    height, width = levels[0].shape[2:]
    stack = torch.cat([F.pad(level, (0, width - level.shape[3])) for level in levels], 2).float()
    level = (scale_of(regions) / _FINEST_SCALE_PX).log2().floor().clamp(0, len(levels) - 1)[..., None]
    shrink = 0.5**level
    tops = itertools.accumulate(each.shape[2] for each in levels[:-1])
    top = torch.zeros_like(level)
    for index, first_row in enumerate(tops, 1):
        top.masked_fill_(level == index, first_row)

    steps = (torch.arange(SIDE, device=regions.device) + 0.5) / SIDE - 0.5
    x, y, w, h, theta = regions[..., None, None].unbind(2)
    along = _CONTEXT_ALONG * w * steps
    across = _CONTEXT_ACROSS * h * steps[:, None]

    def in_cells(place_px: Tensor, cells: int) -> Tensor:
        # Clamping keeps a sample off the next level.
        return torch.minimum((place_px * shrink / _FINEST_STRIDE - first_centre).clamp(min=0), cells * shrink - 1)

    column = in_cells(x + along * theta.cos() - across * theta.sin(), width)
    row = in_cells(y + along * theta.sin() + across * theta.cos(), height) + top
    grid = torch.stack([(2 * column + 1) / width - 1, (2 * row + 1) / stack.shape[2] - 1], -1)
    pooled = F.grid_sample(stack, grid.flatten(1, 2), align_corners=False)
    return pooled.unflatten(2, (-1, SIDE)).transpose(1, 2)
