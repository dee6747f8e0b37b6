"""Choosing what runs a model: ONNX Runtime on a CPU, torch on a GPU."""

import importlib.util
import os
import shutil
import threading
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.models.folder import Model, open_model

_loading = threading.Lock()


class Runner(Protocol):
    """Takes (N, H, W, 3) bytes to the rows of `Detector.select`. Any number of threads may call it."""

    def __call__(self, pixels: Array, min_score: float) -> Array: ...


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise AqeError(f"{purpose} needs torch. Install this package again with its [torch] extra.")


def choose_device(asked: str) -> str:
    """Return `cpu`, `cuda` or `mps`."""
    # Importing torch takes seconds, so `auto` first looks for the tool that comes with NVIDIA's driver.
    if asked == "cpu" or (asked == "auto" and not (has_torch() and shutil.which("nvidia-smi"))):
        return "cpu"
    require_torch("A GPU")
    if asked == "auto":
        return "cuda" if _computes("cuda") else "cpu"
    if not _computes(asked):
        raise AqeError(f"torch finds no {asked} device that it can use here. Use --device cpu, or see `aqe doctor`.")
    return asked


def _computes(device: str) -> bool:
    """torch also calls a GPU available that is too old for its kernels, so this runs one."""
    import torch

    try:
        return torch.get_device_module(device).is_available() and bool(torch.ones(1, device=device).add(1).cpu())
    except RuntimeError:
        return False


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
