"""Running torch on as many threads as the machine has cores to spare.

Its threads wait for each other after every operation. When another program holds one of their cores, all of them run
several times more slowly than one thread fewer would.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

_PROBE_S, _SECONDS_A_PROBE = 0.2, 8
_VALUES_A_THREAD = 2**18
_NEARLY_FREE = 0.35  # of a core may go to other programs before it counts as taken


@contextmanager
def on_spare_cores(*, enabled: bool = True) -> Iterator[Callable[[], None]]:
    """Yield a function that follows the machine's load, if it is called often. Results then vary in their rounding."""
    most, probed_s = torch.get_num_threads(), -math.inf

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
    started_s, used_s = time.monotonic(), time.process_time()
    while (elapsed_s := time.monotonic() - started_s) < _PROBE_S:
        values.cos_()
    return (time.process_time() - used_s) / elapsed_s
