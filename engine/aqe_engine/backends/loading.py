"""Choosing what runs a model, ONNX Runtime on a CPU or torch on a GPU, and making sure that its files are whole."""

import threading
from functools import lru_cache
from importlib import resources
from pathlib import Path
from typing import cast

import numpy as np

from aqe_engine.backends.candidates import Backend
from aqe_engine.backends.opinions import LookBackend
from aqe_engine.devices import cores, require_torch
from aqe_engine.errors import AqeError
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.card import Look
from aqe_engine.models.folder import LOOK_GRAPH, LOOK_WEIGHTS, MEMORY, Model, damaged, open_model, record_digests
from aqe_engine.reporting import Silence

_LEAST_AGREEMENT = 0.9  # the correlation of int8's logits with float32's, which is over 0.98 for a whole file

_loading = threading.Lock()


def load_backend(model: Model, device: str, precision: str, streams: int) -> Backend:
    """Return this process's backend for a model, ready for `streams` tiles at once."""
    with _loading:
        return _load(model.folder, model.hash, device, precision, streams)


def load_second_look(model: Model, device: str) -> LookBackend:
    """Return this process's backend for the second look of a model that has one."""
    with _loading:
        return _load_look(model.folder, model.hash, device)


def check_files(model: Model) -> None:
    """Raise if any file of a model is damaged. This needs no torch."""
    model.check_weights()
    for precision in ("float32", "int8"):
        if model.onnx(precision).exists():
            _onnx_backend(model, precision, streams=1)
    model.check_digest(model.folder / MEMORY)
    if model.card.second_look:
        model.check_digest(model.folder / LOOK_WEIGHTS)
        load_second_look(model, "cpu")


@lru_cache(maxsize=1)
def _load(folder: Path, _hash: str, device: str, precision: str, streams: int) -> Backend:
    model = open_model(folder)
    if (device == "cpu" and model.card.architecture.has_onnx) or not model.weights.exists():
        has_int8 = precision == "auto" and model.onnx("int8").exists()
        return _onnx_backend(model, "int8" if has_int8 else "float32", streams)
    require_torch(f"The model {model.card.name}")
    from aqe_engine.backends.torch_backend import TorchBackend

    model.check_weights()
    return TorchBackend(model, device, half=precision == "auto" and device != "cpu")


@lru_cache(maxsize=2)
def _load_look(folder: Path, _hash: str, device: str) -> LookBackend:
    model = open_model(folder)
    classes = len(cast(Look, model.card.second_look).classes)
    path = folder / (LOOK_GRAPH if device == "cpu" else LOOK_WEIGHTS)
    model.check_digest(path)
    if device == "cpu":
        from aqe_engine.backends.onnx_backend import OnnxLook

        return OnnxLook(path, classes)
    from aqe_engine.backends.torch_backend import TorchLook

    return TorchLook(path, classes, device)


def _onnx_backend(model: Model, precision: str, streams: int) -> Backend:
    from aqe_engine.backends.onnx_backend import OnnxBackend
    from aqe_engine.backends.ultralytics_backend import UltralyticsBackend

    path = model.onnx(precision)
    if path.exists():
        model.check_digest(path)
    else:
        _export(model, path)
    backend = (UltralyticsBackend if model.card.imported else OnnxBackend)(path, streams, cores())
    if backend(np.zeros((1, 32, 32, 3), np.uint8), 1.0)["scores"].shape[1] != len(model.card.classes):
        raise AqeError(f"The card of {model.card.name} does not list the classes of its network. Copy the model again.")
    is_unproven = precision == "int8" and path.name not in model.card.sha256
    if is_unproven and model.onnx("float32").exists() and not _agree(backend, _onnx_backend(model, "float32", 1)):
        raise damaged(path)
    return backend


def _export(model: Model, path: Path) -> None:
    require_torch(f"The model {model.card.name} has no ONNX file yet, and making one")
    from aqe_engine.network.export import export_onnx
    from aqe_engine.network.weights import load_network

    model.check_weights()
    export_onnx(load_network(model), path)
    if path.name in model.card.sha256:
        record_digests(model)


def _agree(first: Backend, second: Backend) -> bool:
    """Tell whether two forms of one network score a piece of the sample alike."""
    with open_scene(str(resources.files("aqe_resources") / "sample" / "rotterdam.tif"), report=Silence()) as scene:
        pixels = scene.read(192, 320, 256, 256)[None]
    scores = [backend(pixels, 0.0)["scores"].max(1) for backend in (first, second)]
    if scores[0].shape != scores[1].shape:
        return False
    logits = np.log(np.clip(scores, 1e-6, 1))
    return bool(np.corrcoef(logits)[0, 1] > _LEAST_AGREEMENT or np.abs(logits[0] - logits[1]).max() < 0.5)
