"""What retraining changed on the reviewed scenes: the boxes that only the old model shows, and those only the new."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import geopandas
import numpy as np
import pandas
import shapely
from msgspec.structs import replace

from aqe_contract.changes import ADDED, DIFFERENCES, DROPPED
from aqe_engine.analysis.matching import overlapping
from aqe_engine.geometry.boxes import CENTRE, Array
from aqe_engine.imagery.view import View
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.outputs.tables import save_table
from aqe_engine.reporting import Reporter
from aqe_engine.store.features import box_columns
from aqe_training.evaluation.search import search_samples
from aqe_training.retraining.deadline import Deadline
from aqe_training.sample import LabelSet, Sample

_SAME_IOU = 0.3


def write_differences(
    old: Model, new: Model, sets: Sequence[LabelSet], path: Path, deadline: Deadline, options: Options, report: Reporter
) -> dict[str, int] | None:
    """Search round the reviewed ground with both models, and return the counts. Without any review, write nothing."""
    scenes = list(_reviewed_scenes([sample for each in sets for sample in each.train], deadline.compared_pixels))
    if not scenes:
        return None
    with scenes[0].scene() as first:
        crs = first.output_crs
    # A picture without a CRS shares a map with nothing.
    scenes = [each for each in scenes if _has_crs(each)] if crs else scenes[:1]
    shown = replace(options, candidate_score=options.min_score)
    searches = (search_samples(model, scenes, shown, report) for model in (old, new))
    tables = []
    for sample, before, after in zip(scenes, *searches, strict=True):
        for difference, own, other in ((DROPPED, before, after), (ADDED, after, before)):
            alone = _without_partner(own, other)
            alone["box"][:, CENTRE] += sample.window[:2]
            with sample.scene() as scene:
                columns = box_columns(alone, scene, new.card, crs)
            fields = {"difference": difference, "class": columns["class"], "score": columns["score"]}
            tables.append(geopandas.GeoDataFrame(fields, geometry=shapely.from_wkb(columns["geom"]), crs=crs))
    table = pandas.concat(tables, ignore_index=True)
    save_table(table, path, DIFFERENCES, overwrite=False)
    return {difference: int((table["difference"] == difference).sum()) for difference in (DROPPED, ADDED)}


def _reviewed_scenes(samples: Sequence[Sample], pixels: float) -> Iterator[Sample]:
    """Yield each scene of a review whole or, if it is too large, the part round its most reviewed window."""
    scenes: dict[tuple[str, View], list[Sample]] = defaultdict(list)
    for sample in samples:
        if sample.view:
            scenes[sample.path, sample.view].append(sample)
    for windows in scenes.values():
        busiest = max(windows, key=lambda each: len(each.boxes) + len(each.rejected))
        with busiest.grid() as grid:
            whole = np.array([grid.width, grid.height])
        size = whole if whole.prod() <= pixels / len(scenes) else np.minimum(whole, int((pixels / len(scenes)) ** 0.5))
        centre = np.add(busiest.window[:2], np.floor_divide(busiest.window[2:], 2))
        left, top = np.clip(centre - size // 2, 0, whole - size).tolist()
        yield dataclasses.replace(busiest, window=(left, top, *size.tolist()))


def _has_crs(sample: Sample) -> bool:
    with sample.grid() as grid:
        return bool(grid.crs)


def _without_partner(own: Array, other: Array) -> Array:
    pairs = overlapping(own["box"], other["box"], _SAME_IOU)
    is_alike = own["label"][pairs.first] == other["label"][pairs.second]
    return np.delete(own, pairs.first[is_alike])
