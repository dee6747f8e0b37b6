"""From a trained network to a complete model folder."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch

from aqe_engine.models.card import Card, write_card
from aqe_engine.models.folder import CARD, WEIGHTS, Model, open_model
from aqe_engine.network.dense import DenseDetector
from aqe_engine.network.detector import Detector
from aqe_engine.network.equalise import equalise
from aqe_engine.network.export import export_onnx
from aqe_engine.network.quantise import can_quantise, export_int8
from aqe_engine.network.weights import load_network, save_weights
from aqe_engine.reporting import Reporter
from aqe_training.config import CropConfig
from aqe_training.crops.source import Crops
from aqe_training.fitting.threads import on_spare_cores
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
    frozen_parent: Model | None = None,
    retrained: Collection[str] = (),
) -> Model:
    """Write the weights, the card and the ONNX files that the network has. The int8 one is fitted to `samples`.

    Give `frozen_parent` if the network only adds to it, or changes the branches `retrained`: the rest then stays
    exactly as it was in int8 too.
    """
    report.progress("Writing the model", 0, 1)
    folder.mkdir(exist_ok=True)
    inherited = frozen_parent.onnx("int8") if frozen_parent else None
    has_int8 = can_quantise(card.architecture) and (inherited is None or inherited.exists())
    if has_int8:
        crops = Crops(samples, card, _RANGE_CROPS, torch.device("cpu"))
        pictures = np.concatenate([crops.batch(step).pixels.round().byte().numpy() for step in range(_RANGE_BATCHES)])
        if not frozen_parent:
            equalise(cast(DenseDetector, network.cpu().eval()), pictures)
    save_weights(network, folder / WEIGHTS)
    write_card(card, folder / CARD)
    model = open_model(folder)
    network = load_network(model)
    if card.architecture.has_onnx:
        export_onnx(network, model.onnx("float32"))
    if has_int8:
        export_int8(cast(DenseDetector, network), model.onnx("int8"), pictures, inherited, retrained)
    report.progress("Writing the model", 1, 1)
    return model
