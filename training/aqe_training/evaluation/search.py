"""Running the engine's own search over labelled samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from affine import Affine
from msgspec.structs import replace

from aqe_engine.devices import choose_device
from aqe_engine.geometry.boxes import DETECTION, Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.imagery.view import View
from aqe_engine.inference.plan import TilePlan, open_for, plan_tiles
from aqe_engine.inference.scheduling import run_plans, start_workers
from aqe_engine.inference.tile_detector import TileDetector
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
    waiting: dict[TilePlan, tuple[list[int], Affine]] = {}

    def plans() -> Iterator[TilePlan]:
        for members in by_scene.values():
            scene, to_labels = _open(samples[members[0]], model, options)
            windows = shapely.union_all([samples[index].footprint() for index in members])
            area = shapely.transform(windows, lambda points: points / (to_labels.a, to_labels.e))  # noqa: B023
            plan = plan_tiles(TileDetector(scene, model, options, device), area & scene.outline)
            waiting[plan] = members, to_labels
            yield plan

    found = [np.zeros(0, DETECTION)] * len(samples)
    with start_workers(device) as workers:
        for done, search in enumerate(run_plans(plans(), workers)):
            parts = search.detections(lambda share: report.progress("Evaluating", done + share, len(by_scene)))  # noqa: B023
            detections = np.concatenate([np.zeros(0, DETECTION), *parts])
            members, to_labels = waiting.pop(search.plan)
            detections["box"][:, :4] *= (to_labels.a, to_labels.e, *[to_labels.determinant**0.5] * 2)
            for index in members:
                found[index] = _in_window(detections, samples[index]) if len(members) > 1 else detections
                found[index]["box"][:, :2] -= samples[index].window[:2]
    return found


def _open(sample: Sample, model: Model, options: Options) -> tuple[Scene, Affine]:
    """Return the scene to search, and the scaling from its grid to the one that the labels are on."""
    if sample.view:
        return sample.scene(), Affine.identity()
    scene = open_for(sample.path, model, options, Silence())
    if not scene.crs:
        return scene, Affine.identity()
    with sample.scene() as labelled:
        return scene, ~labelled.transform @ scene.transform


def _in_window(detections: Array, sample: Sample) -> Array:
    left, top, width, height = sample.window
    x, y = detections["box"][:, :2].T
    return detections[(left <= x) & (x < left + width) & (top <= y) & (y < top + height)]
