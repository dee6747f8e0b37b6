"""Choosing what runs a model: ONNX Runtime on a CPU, torch on a GPU."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from aqe_engine.devices import cores, require_torch
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.folder import Model, open_model

_loading = threading.Lock()


class Runner(Protocol):
    """Takes (N, H, W, 3) bytes to the rows of `Detector.select`. Any number of threads may call it."""

    def __call__(self, pixels: Array, min_score: float) -> Array: ...


def load_runner(model: Model, device: str, precision: str, streams: int) -> Runner:
    """Return this process's runner for a model, ready for `streams` tiles at once."""
    with _loading:
        return _load(model.folder, model.hash, device, precision, streams)


@lru_cache(maxsize=1)
def _load(folder: Path, _hash: str, device: str, precision: str, streams: int) -> Runner:
    model = open_model(folder)
    if device == "cpu" and model.card.architecture.has_onnx:
        from aqe_engine.search.onnx_runner import OnnxRunner

        return OnnxRunner(_onnx_file(model, precision), streams, cores())
    require_torch(f"The model {model.card.name}")
    from aqe_engine.search.torch_runner import TorchRunner

    return TorchRunner(model, device, half=precision == "auto" and device != "cpu")


def _onnx_file(model: Model, precision: str) -> Path:
    if precision == "auto" and model.onnx("int8").exists():
        return model.onnx("int8")
    if not model.onnx("float32").exists():
        require_torch(f"The model {model.card.name} has no ONNX file yet, and making one")
        from aqe_engine.network.export import export_onnx
        from aqe_engine.network.weights import load_network

        export_onnx(load_network(model), model.onnx("float32"))
    return model.onnx("float32")
