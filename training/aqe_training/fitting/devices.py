"""What this process trains on: its device, its place among several under `torchrun`, and the CPU's free cores."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import distributed

from aqe_engine.devices import choose_device

_PROBE_S = 0.2
_SECONDS_A_PROBE = 8
_VALUES_A_THREAD = 2**18
_NEARLY_FREE = 0.35  # of a core may go to other programs before it counts as taken


class Replica(NamedTuple):
    """This process is number `rank` of `world_size`; number 0 reports and writes."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    def broadcast(self, value: float) -> float:
        """Return the first process's `value`, so that all take the same decision."""
        if self.world_size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return shared.item()


@contextmanager
def process_group(asked: str) -> Iterator[Replica]:
    device = torch.device(choose_device(asked))
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Replica(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Replica(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def low_precision(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit type that the device computes faster than float32, if it has one."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    return None


@contextmanager
def on_spare_cores(*, enabled: bool = True) -> Iterator[Callable[[], None]]:
    """Run torch on as many threads as there are free cores. Call what it yields often, to follow the load.

    torch's threads wait for each other after every operation. When another program holds one of their cores, all of
    them run several times more slowly than one thread fewer would. Results vary with the threads in their rounding.
    """
    most = torch.get_num_threads()
    probed_s = -math.inf

    def follow_load() -> None:
        nonlocal probed_s
        if enabled and most > 1 and time.monotonic() - probed_s > _SECONDS_A_PROBE:
            torch.set_num_threads(min(most, max(1, int(_cores_granted(most) + _NEARLY_FREE))))
            probed_s = time.monotonic()

    try:
        follow_load()
        yield follow_load
    finally:
        torch.set_num_threads(most)


def _cores_granted(threads: int) -> float:
    """Return how many cores' worth of time so many busy threads now get."""
    torch.set_num_threads(threads)
    values = torch.ones(threads * _VALUES_A_THREAD)
    started_s = time.monotonic()
    used_s = time.process_time()
    while (elapsed_s := time.monotonic() - started_s) < _PROBE_S:
        values.cos_()
    return (time.process_time() - used_s) / elapsed_s
