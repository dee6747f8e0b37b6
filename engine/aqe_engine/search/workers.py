"""Where batches run: on this machine's threads, or on a Dask cluster."""

import importlib.util
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from aqe_engine.errors import AqeError
from aqe_engine.search.runner import cores

T = TypeVar("T")

MAX_STREAMS = 4
"""Tiles in the network at once on a CPU. Each holds its activations, so this bounds memory."""


class Workers(NamedTuple):
    executor: Executor
    slots: int


@contextmanager
def start_workers(device: str, scheduler: str | None) -> Iterator[Workers]:
    if scheduler:
        with _cluster(scheduler) as workers:
            yield workers
        return
    # Threads beyond the network's streams read ahead and suppress.
    slots = min(cores(), 2 * MAX_STREAMS if device == "cpu" else 16)
    pool = ThreadPoolExecutor(slots)
    try:
        yield Workers(pool, slots)
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(items: Iterable[T], count: int) -> Iterator[T]:
    """Yield `items` in order while drawing `count` further ones, which keeps that many tasks in flight."""
    drawn: deque[T] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > count:
            yield drawn.popleft()
    yield from drawn


@contextmanager
def _cluster(address: str) -> Iterator[Workers]:
    if not importlib.util.find_spec("distributed"):
        raise AqeError("--scheduler needs Dask. Install this package again with its [dask] extra.")
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AqeError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield Workers(client.get_executor(pure=False), max(2, sum(client.nthreads().values())))
