"""Running the engine's own search over labelled samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from msgspec.structs import replace

from aqe_engine.devices import choose_device
from aqe_engine.geometry.boxes import DETECTION, Array, scaled
from aqe_engine.imagery.scene import Scene
from aqe_engine.imagery.view import View
from aqe_engine.inference.passes import RasterPlan, plan_raster, run_rasters
from aqe_engine.inference.plan import open_for
from aqe_engine.inference.scheduling import start_workers
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter, Silence
from aqe_training.sample import Sample

SCORE_FLOOR = 0.05


def search_samples(model: Model, samples: Sequence[Sample], options: Options, report: Reporter) -> list[Array]:
    """Return the detections in each sample, in its own pixels. Windows of one scene share one search."""
    options = replace(options, candidate_score=options.candidate_score or SCORE_FLOOR)
    device = choose_device(options.device)
    by_scene: dict[tuple[str, View | None], list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        by_scene[sample.path, sample.view].append(index)
    waiting: dict[RasterPlan, tuple[list[int], Scene]] = {}

    def plans() -> Iterator[RasterPlan]:
        for members in by_scene.values():
            scene, labelled = open_searched(samples[members[0]], model, options, device)
            windows = shapely.union_all([samples[index].footprint() for index in members])
            is_whole = windows.covers(labelled.outline)
            area = scene.outline if is_whole else labelled.moved_to(scene, windows) & scene.outline
            plan = plan_raster(scene, area, model, options, device)
            waiting[plan] = members, labelled
            yield plan

    found = [np.zeros(0, DETECTION)] * len(samples)
    with start_workers(device) as workers:
        for done, search in enumerate(run_rasters(plans(), workers)):
            members, labelled = waiting.pop(search.plan)
            parts = search.detections(lambda share: report.progress("Evaluating", done + share, len(by_scene)))  # noqa: B023
            detections = np.concatenate([_scaled(part, grid.scale_to(labelled)) for part, grid in parts])
            for index in members:
                found[index] = _in_window(detections, samples[index]) if len(members) > 1 else detections
                found[index]["box"][:, :2] -= samples[index].window[:2]
    return found


def open_searched(sample: Sample, model: Model, options: Options, device: str) -> tuple[Scene, Scene]:
    """Return the scene to search, and the grid that the labels are on."""
    if sample.view:
        scene = sample.scene()
        return scene, scene
    scene = open_for(sample.path, model, options, Silence(), picture_m=sample.gsd_m, device=device)
    with sample.grid() as labelled:
        return scene, labelled


def _scaled(detections: Array, scale: Array) -> Array:
    detections["box"] = scaled(detections["box"], scale)
    return detections


def _in_window(detections: Array, sample: Sample) -> Array:
    left, top, width, height = sample.window
    x, y = detections["box"][:, :2].T
    return detections[(left <= x) & (x < left + width) & (top <= y) & (y < top + height)]
