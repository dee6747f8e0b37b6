"""What this machine can compute with."""

import importlib.util
import os
import shutil

from aqe_contract import error_codes
from aqe_engine.errors import AqeError


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


STREAMS = min(cores(), 4)
"""Tiles in the network at once on a CPU. Each holds its activations, so this bounds memory."""


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise AqeError(
            f"{purpose} needs torch. Install this package again with its [torch] extra.", error_codes.NEEDS_TORCH
        )


def choose_device(asked: str) -> str:
    """Return `cpu`, `cuda` or `mps`."""
    # Importing torch takes seconds, so `auto` first looks for the tool that comes with NVIDIA's driver.
    if asked == "cpu" or (asked == "auto" and not (has_torch() and shutil.which("nvidia-smi"))):
        return "cpu"
    require_torch("A GPU")
    if asked == "auto":
        return "cuda" if _computes("cuda") else "cpu"
    if not _computes(asked):
        message = f"torch finds no {asked} device that it can use here. Use --device cpu, or see `aqe doctor`."
        raise AqeError(message, error_codes.DEVICE_FAILED)
    return asked


def _computes(device: str) -> bool:
    """torch also calls a GPU available that is too old for its kernels, so this runs one."""
    import torch

    try:
        return torch.get_device_module(device).is_available() and bool(torch.ones(1, device=device).add(1).cpu())
    except RuntimeError:
        return False
