"""Running plans on workers, and handing each scene's boxes on as they become final."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import shapely

from aqe_contract.schema import NO_IMAGERY, OUTSIDE_AREA
from aqe_engine.geometry.boxes import Array
from aqe_engine.search.finder import Findings
from aqe_engine.search.journal import Journal
from aqe_engine.search.plan import Plan
from aqe_engine.search.seams import merge_seams
from aqe_engine.search.tiling import Tile
from aqe_engine.search.workers import Workers, ahead


class _Task(NamedTuple):
    plan: Plan
    batch: int
    findings: Future[Findings]


class Search:
    """One scene's search. Iterate `detections` to run it; `unsearched` is complete once that ends."""

    def __init__(self, plan: Plan, tasks: Iterable[_Task], journal: Journal | None) -> None:
        self.plan, self.scene = plan, plan.finder.scene
        self._tasks, self._journal = tasks, journal
        self._blanks = [np.zeros((0, 4))]

    def detections(self, on_progress: Callable[[float], None] = lambda share: None) -> Iterator[Array]:
        """Yield arrays of final detections, on the scene's grid, of the classes and in the area asked for."""
        finder = self.plan.finder
        labels = finder.model.card.labels_of(finder.options.classes or tuple(finder.model.card.names))
        for found in merge_seams(self._collect(on_progress), finder.sieve):
            is_wanted = np.isin(found["label"], labels)
            if self.plan.area.area < self.scene.outline.area:
                is_wanted &= shapely.intersects_xy(self.plan.area, *found["box"][:, :2].T)
            yield found[is_wanted]

    def unsearched(self) -> dict[str, shapely.Geometry]:
        """Return, by reason, the ground of the scene that the model did not see."""
        blank = shapely.union_all(shapely.box(*np.concatenate(self._blanks).T))
        return {OUTSIDE_AREA: self.scene.outline - self.plan.area, NO_IMAGERY: blank & self.plan.area}

    def _collect(self, on_progress: Callable[[float], None]) -> Iterator[tuple[Tile, Array]]:
        for _, batch, future in self._tasks:
            findings = future.result()
            if self._journal is not None:
                self._journal.put(self.plan, batch, findings)
            self._blanks.append(findings.blanks)
            on_progress((batch + 1) / len(self.plan.batches))
            yield self.plan.batches[batch][0], findings.detections


def run_plans(plans: Iterable[Plan], workers: Workers, journal: Journal | None = None) -> Iterator[Search]:
    """Yield a search for each plan. The next scenes' batches start while this one's last are still running."""
    left_behind: set[Plan] = set()

    def submit() -> Iterator[_Task]:
        for plan in plans:
            for batch, tiles in enumerate(plan.batches):
                if plan in left_behind:
                    break
                if journal is not None and (kept := journal.get(plan, batch)):
                    future: Future[Findings] = Future()
                    future.set_result(kept)
                else:
                    future = workers.executor.submit(plan.finder, tiles)
                yield _Task(plan, batch, future)

    for plan, tasks in itertools.groupby(ahead(submit(), 3 * workers.slots), lambda task: task.plan):
        with plan.finder.scene:
            yield Search(plan, tasks, journal)
        left_behind = {plan}
