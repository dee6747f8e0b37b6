"""Faster R-CNN and RoI-Transformer. The second is the first with one more head, which pools from rotated regions."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from aqe_engine.models.card import Architecture
from aqe_engine.network.codes import Turned
from aqe_engine.network.detector import PRIOR_LOGIT, BoxCode, Detector, Prediction
from aqe_engine.network.hosts.pooling import SIDE, pool_rotated, pool_upright
from aqe_engine.network.hosts.proposals import Proposer
from aqe_engine.network.hosts.pyramid import Pyramid, scale_of
from aqe_engine.network.published import long_edge

Pool = Callable[[Sequence[Tensor], Tensor], Tensor]


class RegionHead(nn.Module):
    """Predicts a class and a box from each of (N, R, 5) regions. Its logits are for `with_background`."""

    def __init__(self, pool: Pool, width: int, classes: int, code: BoxCode) -> None:
        super().__init__()
        self.pool, self.code, hidden = pool, code, 4 * width
        self.tower = nn.Sequential(nn.Linear(width * SIDE**2, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU())
        self.classes, self.box = nn.Linear(hidden, classes), nn.Linear(hidden, code.width)
        for layer, bias in ((self.classes, PRIOR_LOGIT), (self.box, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)

    def forward(self, levels: Sequence[Tensor], regions: Tensor) -> Prediction:
        features = self.tower(self.pool(levels[:-1], regions).flatten(2).to(levels[0].dtype))
        outputs, scale = self.box(features).float(), scale_of(regions)
        # Pooling makes every region square, so the head speaks in shares of the region's own sides.
        codes = torch.cat([outputs[..., :2] * regions[..., 2:4] / scale, outputs[..., 2:]], 2)
        codes = codes + self.code.stretch((regions[..., 2] / regions[..., 3]).log())
        references = torch.cat([regions[..., :2], scale, regions[..., 4:]], 2)
        return Prediction(self.classes(features).float(), codes, references)

    @torch.no_grad()
    def regions_from(self, prediction: Prediction) -> Tensor:
        return long_edge(self.code.decode(prediction.codes, prediction.references)[0])


class TwoStageDetector(Detector):
    def __init__(self, architecture: Architecture, classes: int, code: BoxCode, *, imagenet: bool = False) -> None:
        super().__init__()
        self.code, width = Turned(code), architecture.pyramid_width
        self.pyramid = Pyramid(architecture, (4, 8, 16, 32), LastLevelMaxPool(), imagenet)
        self.proposer = Proposer(width)
        self.upright = RegionHead(pool_upright, width, classes, self.code)
        is_transformer = architecture.host == "roi-transformer"
        self.rotated = RegionHead(pool_rotated, width, classes, self.code) if is_transformer else None

    def forward(self, pixels: Tensor) -> Prediction:
        levels = self.pyramid(self.normalise(pixels))
        prediction = self.upright(levels, F.pad(self.proposer(levels)[0], (0, 1)))
        if self.rotated:
            prediction = self.rotated(levels, self.upright.regions_from(prediction))
        return prediction._replace(logits=with_background(prediction.logits).softmax(2)[..., 1:].logit(1e-7))


def with_background(logits: Tensor) -> Tensor:
    """Put the background's logit first. A softmax ignores a common shift, so it can stay at 0."""
    return F.pad(logits, (1, 0))
