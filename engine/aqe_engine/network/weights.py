"""From a card to a network, and between a network and its weights file."""

import itertools
import os
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # timm fetches ImageNet weights through the hub's client

import safetensors.torch
import torch
from torch import nn

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Architecture, Card
from aqe_engine.models.folder import Model
from aqe_engine.network.branched import BranchedDetector
from aqe_engine.network.codes import CalibratedCode, Code
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.detector import Detector
from aqe_engine.network.paper.codes import AqeCode, CslCode, RegressionCode, WithAuxiliary
from aqe_engine.network.paper.retinanet import RetinaNet
from aqe_engine.network.paper.two_stage import TwoStageDetector

_HOSTS = {
    "dense": DenseDetector,
    "retinanet": RetinaNet,
    "faster-rcnn": TwoStageDetector,
    "roi-transformer": TwoStageDetector,
    "redet": TwoStageDetector,
}


def box_code(architecture: Architecture) -> Code:
    match architecture.angle:
        case "calibrated":
            return CalibratedCode()
        case "aqe":
            return AqeCode(architecture.resolution_deg)
        case "csl":
            return CslCode(architecture.resolution_deg)
        case "regression":
            return RegressionCode()


def build_network(card: Card, *, imagenet: bool = False, auxiliary: int = 0) -> Detector:
    """Return the card's network, untrained, or with its backbone's ImageNet weights."""
    code = box_code(card.architecture)
    code = WithAuxiliary(code, auxiliary) if auxiliary else code
    if card.architecture.corrected or card.architecture.added:
        return BranchedDetector(card.architecture, len(card.classes), code)
    return _HOSTS[card.architecture.host](card.architecture, len(card.classes), code, imagenet=imagenet)


def with_auxiliary_outputs(network: Detector, card: Card, auxiliary: int) -> Detector:
    """Return a copy of the card's network with so many untrained `auxiliary` outputs, in place of any now."""
    copy = build_network(card, auxiliary=auxiliary)
    state = network.state_dict()
    for name, value in copy.state_dict().items():
        shared = tuple(slice(min(sizes)) for sizes in zip(value.shape, state[name].shape, strict=True))
        value[shared] = state[name][shared].cpu()
    return copy


def load_network(model: Model) -> Detector:
    if not model.weights.exists():
        raise AqeError(f"The model {model.card.name} is only an ONNX graph, which cannot learn. Start from another.")
    try:
        network = build_network(model.card)
    except RuntimeError as error:
        raise _unfit(model.weights) from error
    return load_weights(network, model.weights)


def load_weights[Network: nn.Module](network: Network, path: Path) -> Network:
    """Fill a network from a file, and return it ready for inference."""
    try:
        network.load_state_dict(safetensors.torch.load_file(path))
    except (RuntimeError, OSError, safetensors.SafetensorError) as error:
        raise _unfit(path) from error
    return network.eval()


def _unfit(path: Path) -> AqeError:
    return AqeError(f"{path} is damaged or does not fit its card. Copy the model again.")


def save_weights(network: nn.Module, path: Path) -> None:
    """Write parameters in half precision. Batch statistics, which can be tiny, keep their own."""
    state = network.state_dict() | {name: value.detach().half() for name, value in network.named_parameters()}
    path.write_bytes(safetensors.torch.save({name: value.cpu().contiguous() for name, value in state.items()}))


@torch.no_grad()
def fold_batch_norm(network: nn.Module) -> None:
    """Merge each batch norm into the convolution declared just before it, for inference."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                # timm's norm layers carry their activation.
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
