"""What a review teaches about each of its rasters. docs/labels.md gives the rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.reporting import Reporter
from aqe_engine.store.reader import RecordedRun, open_raster
from aqe_training.labels.decisions import EXAMPLE, UNKNOWN, WRONG, read_decisions
from aqe_training.labels.features import boxes_in, on_grid, with_fronts
from aqe_training.labels.windows import merged, without
from aqe_training.sample import Checked, Sample

_UNPLACED = "off the imagery or without area"


class ReviewedScene(NamedTuple):
    whole: Sample
    """The entire scene, yet to be cut into windows. It is checked in its swept areas and under its rejections."""
    swept: tuple[Checked, ...]
    unknown: Array
    """The nearby boxes that nobody decided on."""


class Review(NamedTuple):
    scenes: list[ReviewedScene]
    known: tuple[str, ...]
    """The models' classes in their own order, and then those that the analyst added."""
    left_out: Counter[str]

    @property
    def classes(self) -> list[str]:
        """The known classes that the review says something about."""
        taught = {name for each in self.scenes for name in each.whole.names.tolist()}
        taught.update(*(classes for each in self.scenes for _, classes in each.whole.checked))
        return [name for name in self.known if name in taught]


def read_review(path: Path, report: Reporter, rasters: Sequence[str] = ()) -> Review:
    runs, crs, boxes, areas, known, left_out = read_decisions(path)
    by_source: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    checksums: dict[str, str | None] = {}
    for number, run in sorted(runs.items(), reverse=True):
        # A run that recorded no checksum is taken to be of the same pixels as the next one of its raster.
        checksums[run.source] = run.view.checksum or checksums.get(run.source)
        by_source[run.source, checksums[run.source]].insert(0, number)
    nearby = shapely.STRtree(boxes["geometry"])
    is_unplaced = boxes["role"] == EXAMPLE
    scenes = []

    for numbers in sorted(by_source.values()):
        is_here = _is_of(boxes, numbers, runs) & (is_unplaced | (boxes["role"] == WRONG))
        swept = areas[_is_of(areas, numbers, runs)]
        if not is_here.any() and not len(swept):
            continue
        decided = np.concatenate([boxes["geometry"][is_here], swept["geometry"]])
        near = np.unique(nearby.query(decided)[1])
        scene = open_raster(path, runs[numbers[-1]], rasters)
        local = boxes[near]
        with scene:
            for rows in (local, swept):
                rows["geometry"] = shapely.make_valid(on_grid(rows["geometry"], crs, scene))
        fitted, is_inside = boxes_in(scene, local["geometry"])
        # Another raster's box, over this one's checked ground, may well show here too.
        local["role"][~(is_here[near] & is_inside) & (local["role"] == EXAMPLE)] = UNKNOWN
        is_kept = is_here[near] | (local["role"] != WRONG)
        is_unplaced[near[local["role"] == EXAMPLE]] = False
        scenes.append(_reviewed(scene, local[is_kept], fitted[is_kept], swept))

    left_out += {_UNPLACED: int(is_unplaced.sum())}
    for reason in left_out.keys() - {"unreviewed", "rejected"}:
        report.warning(f"{path.name}: boxes {reason} are left out: {left_out[reason]}.")
    return Review(scenes, known, left_out)


def _is_of(rows: Array, numbers: list[int], runs: dict[int, RecordedRun]) -> Array:
    """A row drawn with QGIS's own tools has no run, and belongs to whichever raster it lies on."""
    return np.isin(rows["run"], numbers) | ~np.isin(rows["run"], list(runs))


def _reviewed(scene: Scene, boxes: Array, fitted: Array, areas: Array) -> ReviewedScene:
    roles = boxes["role"]
    wrong = boxes[roles == WRONG]
    unknown = boxes[roles == UNKNOWN]
    wrong = wrong[shapely.area(wrong["geometry"]) > 0]
    rejected = tuple(Checked(box["geometry"], frozenset([box["name"]])) for box in wrong if box["name"])
    swept = []
    for area, classes in merged(map(Checked, areas["geometry"], areas["classes"])):
        # An undecided box of a checked class may be an object of any of them.
        is_doubt = np.isin(unknown["name"], [*classes, ""])
        swept.append(Checked(area - shapely.union_all(unknown["geometry"][is_doubt]), classes))
    stem = Path(scene.name).stem
    is_example = roles == EXAMPLE
    examples, has_front = with_fronts(scene, fitted[is_example], boxes["heading_deg"][is_example])
    whole = Sample(
        name=stem,
        place=stem,
        path=scene.path,
        view=scene.view,
        window=(0, 0, scene.width, scene.height),
        boxes=examples,
        names=boxes["name"][is_example].astype(str),
        difficult=np.zeros(len(examples), bool),
        checked=(*swept, *without(merged(rejected), unknown["geometry"], unknown["name"])),
        gsd_m=scene.view.gsd_m,
        rejected=rejected,
        has_front=has_front,
    )
    return ReviewedScene(whole, tuple(swept), fitted[(roles == UNKNOWN) & (fitted[:, 2] > 0)])
