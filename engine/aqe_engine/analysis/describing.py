"""`aqe describe`: filling the plugin's cache with the features of the boxes that it asks for."""

import secrets
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from aqe_contract.addresses import file_name
from aqe_contract.feature_cache import part_paths, read_part
from aqe_engine.analysis.appearance import describe, features_digest
from aqe_engine.analysis.survey import Plane, open_finest
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array, from_rectangles
from aqe_engine.imagery.scene import Scene
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_engine.store.census import read_crs
from aqe_engine.store.reader import RecordedRun, read_runs
from aqe_engine.store.surveys import Search, read_searches

_URGENT_PARTS = (200, 2000)
"""Where the first parts end. They are in the request's order, and the rest goes place by place, which reads less."""
_BOXES_A_PART = 10_000
_STAGE = "Looking at the boxes"


def fill_cache(review: Path, request: Array, folder: Path, rasters: Sequence[str], report: Reporter) -> int:
    """Describe those of the boxes that the folder lacks, and return their number. Progress tells of each new part.

    Of the review only the runs are read, since a long read would keep the analyst's decisions from being written.
    """
    runs = read_runs(review)
    searches = read_searches(review)
    plane = Plane(read_crs(review))
    digest = features_digest()
    for path in part_paths(folder):
        if not path.name.startswith(digest):
            path.unlink()
    for path in part_paths(folder):
        request = request[~np.isin(request["key"], read_part(path)["key"])]

    @cache
    def scene_of(number: int) -> Scene | None:
        try:
            return open_at_hand(review, runs[number], searches[number], rasters)
        except AqeError as error:
            report.warning(str(error))
            return None

    done = 0
    report.progress(_STAGE, done, len(request))
    for part in _parts(request):
        found = [
            _described(scene, plane, part[part["run"] == number])
            for number in np.unique(part["run"]).tolist()
            if number in runs and (scene := scene_of(number))
        ]
        if found:
            with staged(folder / f"{digest}-{secrets.token_hex(8)}.part.npy") as path:
                np.save(path, np.concatenate(found))
        done += len(part)
        report.progress(_STAGE, done, len(request))
    return done


def open_at_hand(review: Path, run: RecordedRun, search: Search, rasters: Sequence[str]) -> Scene:
    """Open a run's raster. The plugin starts some jobs unasked, so no address is fetched but those in `rasters`."""
    run = run if Path(run.source).exists() else run._replace(source=file_name(run.source))
    return open_finest(review, run, search, rasters)


def _parts(request: Array) -> Iterator[Array]:
    *urgent, rest = np.split(request, _URGENT_PARTS)
    rest = rest[np.lexsort((-rest["corners"][:, 0, 1], rest["run"]))]
    return filter(len, [*urgent, *np.split(rest, range(_BOXES_A_PART, len(rest), _BOXES_A_PART))])


def _described(scene: Scene, plane: Plane, request: Array) -> Array:
    boxes = from_rectangles(plane.to_grid(request["corners"], scene))
    with scene:
        # A box that has no place on the raster is described as one beyond its corner.
        features = describe(scene, np.where(np.isfinite(boxes).all(1)[:, None], boxes, (-99, -99, 1, 1, 0)))
    part = np.empty(len(request), [("key", "<u8"), ("features", "<f2", features.shape[1:])])
    part["key"] = request["key"]
    part["features"] = features
    return part
