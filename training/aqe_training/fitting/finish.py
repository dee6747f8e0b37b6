"""From a trained network to a complete model folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from aqe_engine.errors import AqeError
from aqe_engine.models.card import Card, write_card
from aqe_engine.models.folder import CARD, WEIGHTS, Model, open_model
from aqe_engine.network.detector import Detector
from aqe_engine.network.export import export_onnx
from aqe_engine.network.quantise import quantise
from aqe_engine.network.weights import load_network, save_weights
from aqe_training.config import CropConfig
from aqe_training.crops.source import Crops
from aqe_training.sample import Sample

_RANGE_CROPS = CropConfig(size_px=384, batch=4, memory_gb=0.3)
_RANGE_BATCHES = 12


def refuse_existing_model(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AqeError(f"{folder} already exists, and a model is never overwritten. Choose another name.")


def write_model(network: Detector, card: Card, folder: Path, samples: Sequence[Sample]) -> Model:
    """Write the weights, the card and both ONNX files. `samples` set the ranges of the int8 one."""
    folder.mkdir(exist_ok=True)
    save_weights(network, folder / WEIGHTS)
    write_card(card, folder / CARD)
    model = open_model(folder)
    export_onnx(load_network(model), model.onnx("float32"))
    crops = Crops(samples, card, _RANGE_CROPS, torch.device("cpu"))
    pictures = [crops.batch(step).pixels.round().byte().numpy() for step in range(_RANGE_BATCHES)]
    quantise(model.onnx("float32"), model.onnx("int8"), np.concatenate(pictures))
    return model
