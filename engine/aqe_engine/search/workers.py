"""Where batches run: on this machine's threads, or on a Dask cluster."""

import importlib.util
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from aqe_engine.devices import cores
from aqe_engine.errors import AqeError
from aqe_engine.process import size_block_cache
from aqe_engine.reporting import Reporter

STREAMS = min(cores(), 4)
"""Tiles in the network at once on a CPU. Each holds its activations, so this bounds memory."""


class Workers(NamedTuple):
    executor: Executor
    slots: int


@contextmanager
def start_workers(device: str, scheduler: str | None = None, report: Reporter | None = None) -> Iterator[Workers]:
    where = _cluster(scheduler, report or Reporter()) if scheduler else _threads(device)
    size_block_cache()
    with where as workers:
        yield workers


@contextmanager
def _threads(device: str) -> Iterator[Workers]:
    # Threads beyond the network's streams read ahead and suppress.
    slots = min(cores(), 2 * STREAMS if device == "cpu" else 16)
    pool = ThreadPoolExecutor(slots)
    try:
        yield Workers(pool, slots)
    finally:
        pool.shutdown(cancel_futures=True)


def ahead[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yield `items` in order while drawing `count` further ones, which keeps that many tasks in flight."""
    drawn: deque[T] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) > count:
            yield drawn.popleft()
    yield from drawn


@contextmanager
def _cluster(address: str, report: Reporter) -> Iterator[Workers]:
    if not importlib.util.find_spec("distributed"):
        raise AqeError("--scheduler needs Dask. Install this package again with its [dask] extra.")
    from distributed import Client, KilledWorker
    from distributed.comm import CommClosedError

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AqeError(f"No Dask scheduler answers at {address}: {error}") from error
    try:
        with client:
            if not client.nthreads():
                report.note(f"Waiting for a worker to join {address}.")
                client.wait_for_workers(1)
            yield Workers(client.get_executor(pure=False), max(2, sum(client.nthreads().values())))
    except KilledWorker as error:
        raise AqeError("Several workers died on the same tile. Give them more memory, or lower --tile-size.") from error
    except (CancelledError, CommClosedError) as error:
        raise AqeError(f"The Dask scheduler at {address} was lost. Start it again, and pass --resume.") from error
