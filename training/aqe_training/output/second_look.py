"""A second look's two files: its weights, and its graph with the convolutions in int8."""

import copy
import logging
from collections.abc import Iterator
from pathlib import Path

import torch
from onnxruntime import quantization

from aqe_engine.geometry.boxes import SIDES, Array
from aqe_engine.imagery.chips import CHIP_PX
from aqe_engine.models.folder import LOOK_GRAPH, LOOK_WEIGHTS
from aqe_engine.network.export import export_graph
from aqe_engine.network.second_look import Packed, SecondLook
from aqe_engine.network.weights import save_weights
from aqe_training.crops.chips import cut_chips, long_side_first
from aqe_training.crops.source import Crops

_RANGE_BATCHES = 8
_CHIPS_A_CROP = 8


def write_second_look(network: SecondLook, folder: Path, crops: Crops) -> None:
    """`crops` give the objects to whose chips the int8 ranges are fitted."""
    save_weights(network, folder / LOOK_WEIGHTS)
    path = folder / LOOK_GRAPH
    example = {"chips": torch.zeros(2, CHIP_PX, CHIP_PX, 3, dtype=torch.uint8), "sides_px": torch.ones(2, 2)}
    export_graph(Packed(copy.deepcopy(network)), example, "opinions", ({0: "boxes"}, {0: "boxes"}), path)
    logging.disable(logging.WARNING)  # advice to pre-process, which the folding has done
    try:
        quantization.quantize_static(
            path,
            path,
            _Chips(crops),
            op_types_to_quantize=["Conv", "Relu"],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    finally:
        logging.disable(logging.NOTSET)


class _Chips(quantization.CalibrationDataReader):
    def __init__(self, crops: Crops) -> None:
        self._feeds = _feeds(crops)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _feeds(crops: Crops) -> Iterator[dict[str, Array]]:
    """Yield, for each of some crops, the chips of a few of its objects and of the ground at its middle."""
    middle = torch.tensor([[crops.config.size_px / 2, crops.config.size_px / 2, 32, 16, 0]])
    for batch in map(crops.batch, range(_RANGE_BATCHES)):
        for index, pixels in enumerate(batch.pixels):
            boxes = long_side_first(torch.cat([batch.boxes[batch.images == index][:_CHIPS_A_CROP], middle]))
            chips = cut_chips(pixels[None], boxes[None]).round().byte()
            yield {"chips": chips.numpy(), "sides_px": boxes[:, SIDES].numpy()}
