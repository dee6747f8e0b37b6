"""From a trained network to a complete model folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from msgspec.structs import replace

from aqe_engine.models.card import Card, write_card
from aqe_engine.models.folder import CARD, WEIGHTS, Model, open_model, record_digests
from aqe_engine.network.branched import BranchedDetector
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.detector import Detector
from aqe_engine.network.export import export_onnx
from aqe_engine.network.second_look import SecondLook
from aqe_engine.network.weights import load_network, save_weights
from aqe_engine.reporting import Reporter
from aqe_training.config import CropConfig
from aqe_training.crops.source import Crops
from aqe_training.fitting.devices import on_spare_cores
from aqe_training.output.second_look import write_second_look
from aqe_training.quantisation.graph import can_quantise, export_int8
from aqe_training.quantisation.inheritance import Inheritance
from aqe_training.quantisation.weights import equalise
from aqe_training.sample import Sample

_RANGE_CROPS = CropConfig(size_px=384, batch=4, memory_gb=0.15)  # about a picture for each crop
_RANGE_BATCHES = 8


@on_spare_cores()
def write_model(
    network: Detector,
    card: Card,
    folder: Path,
    samples: Sequence[Sample],
    report: Reporter,
    inheritance: Inheritance | None = None,
    second_look: SecondLook | None = None,
) -> Model:
    """Write the weights, the card and the ONNX files that the network has. The int8 one is fitted to `samples`.

    A retrained network has an int8 file only if its parent has, and so only with an `inheritance`.
    """
    report.progress("Writing the model", 0, 1)
    folder.mkdir(exist_ok=True)
    is_retrained = isinstance(network, BranchedDetector)
    has_int8 = inheritance is not None if is_retrained else can_quantise(card.architecture)
    crops = Crops(samples, card, _RANGE_CROPS, torch.device("cpu"))
    if second_look:
        write_second_look(second_look, folder, crops)
    if has_int8:
        pictures = np.concatenate([crops.batch(step).pixels.round().byte().numpy() for step in range(_RANGE_BATCHES)])
        if not is_retrained:
            equalise(cast(DenseDetector, network.cpu().eval()), pictures)
    save_weights(network, folder / WEIGHTS)
    write_card(replace(card, sha256={}), folder / CARD)
    model = open_model(folder)
    network = load_network(model)
    if card.architecture.has_onnx:
        export_onnx(network, model.onnx("float32"))
    if has_int8:
        export_int8(cast(DenseDetector, network), model.onnx("float32"), model.onnx("int8"), pictures, inheritance)
    report.progress("Writing the model", 1, 1)
    return record_digests(model)
