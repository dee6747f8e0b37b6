"""The device that this process trains on, alone or as one of several under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import distributed

from aqe_engine.devices import choose_device


class Team(NamedTuple):
    """This process is number `rank` of `size`; number 0 reports and writes."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def agree(self, value: float) -> float:
        """Return the first process's `value`, so that all take the same decision."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return shared.item()


@contextmanager
def join_team(asked: str) -> Iterator[Team]:
    device = torch.device(choose_device(asked))
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def low_precision(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that the device computes faster than float32, if it has one."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else None
