"""A raster's search as passes: one for each resolution that its classes need, in each zone of its latitudes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import shapely
from msgspec.structs import replace

from aqe_contract.schema import NO_IMAGERY, OUTSIDE_AREA
from aqe_engine.devices import STREAMS
from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.resolution import is_same_gsd
from aqe_engine.imagery.scene import Scene
from aqe_engine.imagery.zones import zones
from aqe_engine.inference.journal import Journal
from aqe_engine.inference.plan import TilePlan, gsd_for_class, plan_tiles
from aqe_engine.inference.scheduling import SceneResults, Workers, run_plans
from aqe_engine.inference.tile_detector import TileDetector
from aqe_engine.models.card import Card
from aqe_engine.models.folder import Model
from aqe_engine.options import Options


@dataclass(frozen=True, eq=False)
class RasterPlan:
    """The search of `area` of a scene. Each pass has a grid of its own, which differs from the scene's only in scale.

    `covering` are those of the passes that together cover the area once.
    """

    scene: Scene
    area: shapely.Geometry
    passes: list[TilePlan]
    covering: set[TilePlan]


def plan_raster(
    scene: Scene, area: shapely.Geometry, model: Model, options: Options, device: str, streams: int = STREAMS
) -> RasterPlan:
    """Plan the search of `area`, which is in the scene's pixels and within it."""
    passes: list[TilePlan] = []
    covering = set()
    for part, sides_m in zones(scene, area):
        native_m = max(sides_m) if sides_m else scene.native_m
        first = len(passes)
        for gsd_m, names in _classes_by_gsd(model.card, options, native_m, is_picture=not scene.crs).items():
            grid = scene.at(gsd_m, sides_m=sides_m)
            on_grid = grid.outline if part.equals(scene.outline) else scene.moved_to(grid, part) & grid.outline
            detector = TileDetector(grid, model, replace(options, classes=names), device, streams)
            passes.append(plan_tiles(detector, on_grid))
        covering.add(passes[first])
    return RasterPlan(scene, area, [each for each in passes if each.batches], covering)


def _classes_by_gsd(
    card: Card, options: Options, native_m: float | None, *, is_picture: bool
) -> dict[float | None, tuple[str, ...]]:
    groups: dict[float | None, tuple[str, ...]] = {}
    for label in card.labels_asked(options.classes):
        gsd_m = gsd_for_class(card, label, native_m, options.gsd, is_picture=is_picture)
        shared_m = next((other for other in groups if other and gsd_m and is_same_gsd(other, gsd_m)), gsd_m)
        groups[shared_m] = (*groups.get(shared_m, ()), card.names[label])
    return groups


class RasterResults:
    """One raster's boxes as they come. Once `detections` has ended, `unsearched` and `is_blank` are complete."""

    def __init__(self, plan: RasterPlan, passes: Iterable[SceneResults]) -> None:
        self.plan = plan
        self._passes = passes
        self._blanks: list[shapely.Geometry] = []
        self.is_blank = True

    def detections(self, on_progress: Callable[[float], None]) -> Iterator[tuple[Array, Scene]]:
        """Yield arrays of final detections, each with the grid that it is on."""
        total = sum(len(each.batches) for each in self.plan.passes)
        done = 0
        for results in self._passes:
            batches = len(results.plan.batches)
            for found in results.detections(lambda share: on_progress((done + share * batches) / total)):  # noqa: B023
                yield found, results.scene
            done += batches
            if results.plan in self.plan.covering:
                blank = results.unsearched()[NO_IMAGERY]
                self.is_blank &= (results.plan.area - blank).area < 1
                self._blanks.append(results.scene.moved_to(self.plan.scene, blank))

    def unsearched(self) -> dict[str, shapely.Geometry]:
        """Return, by reason, the ground of the scene that the model did not see."""
        # Whole pixels close the hairlines that scaling leaves between zones.
        blank = shapely.union_all(np.array(self._blanks), grid_size=1 if len(self._blanks) > 1 else None)
        return {OUTSIDE_AREA: self.plan.scene.outline - self.plan.area, NO_IMAGERY: blank}


def run_rasters(
    plans: Iterable[RasterPlan], workers: Workers, journal: Journal | None = None
) -> Iterator[RasterResults]:
    """Yield the results of each plan that has anything to search."""
    owners: dict[TilePlan, RasterPlan] = {}

    def passes() -> Iterator[TilePlan]:
        for plan in plans:
            owners.update(dict.fromkeys(plan.passes, plan))
            yield from plan.passes

    for plan, results in itertools.groupby(run_plans(passes(), workers, journal), lambda each: owners.pop(each.plan)):
        with plan.scene:
            yield RasterResults(plan, results)
