"""Running plans on this machine's threads or a Dask cluster, and handing each scene's boxes on as they become final."""

import importlib.util
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import shapely

from aqe_contract.schema import NO_IMAGERY, OUTSIDE_AREA
from aqe_engine.devices import STREAMS, cores
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import CENTRE, Array
from aqe_engine.inference.journal import Journal
from aqe_engine.inference.plan import TilePlan
from aqe_engine.inference.postprocessing import merge_seams
from aqe_engine.inference.tile_detector import BatchResult
from aqe_engine.inference.tiling import Tile
from aqe_engine.process import size_block_cache
from aqe_engine.reporting import Reporter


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


class _Task(NamedTuple):
    plan: TilePlan
    batch: int
    result: Future[BatchResult]


class SceneResults:
    """One scene's boxes as they come. Iterate `detections` to get them; `unsearched` is complete once that ends."""

    def __init__(self, plan: TilePlan, tasks: Iterable[_Task], journal: Journal | None) -> None:
        self.plan = plan
        self.scene = plan.detector.scene
        self._tasks = tasks
        self._journal = journal
        self._blanks = [np.zeros((0, 4))]

    def detections(self, on_progress: Callable[[float], None] = lambda share: None) -> Iterator[Array]:
        """Yield arrays of final detections, on the scene's grid, of the classes and in the area asked for."""
        detector = self.plan.detector
        labels = detector.model.card.labels_asked(detector.options.classes)
        for found in merge_seams(self._collect(on_progress), detector.postprocessor):
            is_wanted = np.isin(found["label"], labels)
            if self.plan.area.area < self.scene.outline.area:
                is_wanted &= shapely.intersects_xy(self.plan.area, *found["box"][:, CENTRE].T)
            yield found[is_wanted]

    def unsearched(self) -> dict[str, shapely.Geometry]:
        """Return, by reason, the ground of the scene that the model did not see."""
        blank = shapely.union_all([*shapely.box(*np.concatenate(self._blanks).T), self.plan.skipped()])
        return {OUTSIDE_AREA: self.scene.outline - self.plan.area, NO_IMAGERY: blank & self.plan.area}

    def _collect(self, on_progress: Callable[[float], None]) -> Iterator[tuple[Tile, Array]]:
        for _, batch, future in self._tasks:
            result = future.result()
            if self._journal is not None:
                self._journal.put(self.plan, batch, result)
            self._blanks.append(result.blanks)
            on_progress((batch + 1) / len(self.plan.batches))
            yield self.plan.batches[batch][0], result.detections


def run_plans(plans: Iterable[TilePlan], workers: Workers, journal: Journal | None = None) -> Iterator[SceneResults]:
    """Yield the results of each plan. The next scenes' batches start while this one's last are still running."""
    left_behind: set[TilePlan] = set()

    def submit() -> Iterator[_Task]:
        for plan in plans:
            for batch, tiles in enumerate(plan.batches):
                if plan in left_behind:
                    break
                if journal is not None and (kept := journal.get(plan, batch)):
                    future: Future[BatchResult] = Future()
                    future.set_result(kept)
                else:
                    future = workers.executor.submit(plan.detector, tiles)
                yield _Task(plan, batch, future)

    for plan, tasks in itertools.groupby(ahead(submit(), 3 * workers.slots), lambda task: task.plan):
        with plan.detector.scene:
            yield SceneResults(plan, tasks, journal)
        left_behind = {plan}
