"""Training fresh heads on a dense parent's frozen backbone and neck, which lets a CPU compare angle heads."""

import copy
import functools

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Architecture, Card
from aqe_engine.models.folder import Model
from aqe_engine.network.dense import DenseDetector, predict
from aqe_engine.network.detector import Detector
from aqe_engine.network.weights import build_network, fold_batch_norm, load_network
from aqe_training.config import LossConfig
from aqe_training.crops.batch import Batch
from aqe_training.fitting.loop import Objective
from aqe_training.losses.dense import dense_loss, in_float32
from aqe_training.paper.box_losses import box_loss


def with_angle_head(parent: Card, asked: Architecture) -> Architecture:
    """Return the parent's architecture, but for the angle head."""
    if parent.architecture.host != "dense":
        raise AqeError(f"Fresh heads need a dense parent, such as fast, and {parent.name} is not one.")
    return replace(parent.architecture, angle=asked.angle, resolution_deg=asked.resolution_deg)


def with_fresh_heads(card: Card, parent: Model) -> Detector:
    network = build_network(card)
    state = load_network(parent).state_dict()
    network.load_state_dict({key: value for key, value in state.items() if not key.startswith("heads.")}, strict=False)
    return network


class HeadsObjective(Objective[DenseDetector]):
    """The dense objective, for the heads alone. A copy with its batch norms folded stands in for the rest."""

    def __init__(self, network: DenseDetector, config: LossConfig, device: torch.device) -> None:
        super().__init__(network)
        network.requires_grad_(False)
        network.heads.requires_grad_(True)
        self.box_loss = functools.partial(box_loss, network.code, config=config)
        trunk = copy.deepcopy(nn.Sequential(network.backbone, network.neck)).eval()
        fold_batch_norm(trunk)
        trunk.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._features = trunk.forward  # as a module, it would be saved, and set to train

    def forward(self, batch: Batch) -> Tensor:
        levels = self._features(self.network.normalise(batch.pixels))
        prediction = in_float32(predict(self.network.heads, levels))
        with torch.autocast(batch.pixels.device.type, enabled=False):
            return dense_loss(prediction, self.network.code, batch, self.box_loss)
