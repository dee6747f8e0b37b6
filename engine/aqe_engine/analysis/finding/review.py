"""`aqe find`: suggestions for a class of a review, from the boxes of it that the analyst has decided on."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import geopandas
import numpy as np
import shapely
from msgspec.structs import replace

from aqe_contract import schema
from aqe_contract.classes import class_key
from aqe_contract.confidence import DEFAULT_SCALING, score_of
from aqe_contract.finding import FEWEST_EXAMPLES, SAME_CLASS_IOU
from aqe_engine.analysis.describing import open_at_hand
from aqe_engine.analysis.finding.search import (
    Decisions,
    Placed,
    Tile,
    count_nearby,
    search,
    suited_pixel,
    suppressed,
    tiles_of,
)
from aqe_engine.analysis.survey import Plane
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import CENTRE, SIDES, Array, corners, from_polygons
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.area import Area, to_grid
from aqe_engine.models.card import Card, ObjectClass
from aqe_engine.reporting import Reporter
from aqe_engine.store.census import read_checked, read_crs
from aqe_engine.store.class_boxes import read_class_boxes, read_round_classes
from aqe_engine.store.features import box_columns, on_map
from aqe_engine.store.reader import RecordedRun, read_runs
from aqe_engine.store.surveys import read_searches

MOST_SUGGESTIONS = 20_000


class Found(NamedTuple):
    """The suggestions, the likeliest first; the ground searched, by run; and its share of all that was asked for."""

    boxes: geopandas.GeoDataFrame
    grounds: dict[int, shapely.Geometry]
    share: float


class _Raster(NamedTuple):
    """A raster, its latest run, and the boxes of the class on it. `boxes` are on the scene's grid."""

    run: int
    scene: Scene
    boxes: Array
    statuses: Array

    def having(self, *statuses: str) -> Array:
        return self.boxes[np.isin(self.statuses, statuses)]


def find(
    review: Path, class_name: str, area: str | None, rasters: Sequence[str], report: Reporter, *, nearby: bool
) -> Found:
    """Search the review's rasters or, if `nearby`, only a few seconds' worth of the ground nearest to the examples."""
    runs = read_runs(review)
    crs = read_crs(review)
    rows = read_class_boxes(review, class_name)
    _check_examples(review, class_name, int(np.isin(rows["status"], schema.EXAMPLE_STATUSES).sum()))
    limit = Area(area) if area else None
    with ExitStack() as stack:
        opened = _open_rasters(review, runs, rows, crs, rasters, stack)
        decisions = Decisions(
            drawn=_placed(opened, schema.ADDED, schema.CORRECTED),
            accepted=_placed(opened, schema.ACCEPTED),
            rejected=_placed(opened, schema.REJECTED),
        )
        wanted = [tile for each in opened for tile in tiles_of(each.scene, _ground(each.scene, limit))]
        if not wanted:
            raise limit.missed() if limit else AqeError(f"The rasters of {review.name} hold no imagery.")
        wanted = _nearest_first(wanted, opened, Plane(crs))
        tiles = wanted[: count_nearby(wanted)] if nearby else wanted
        kind = _class_of(review, runs, rows["class"][-1])
        found = search(tiles, decisions, kind.round, report)

        checked = np.array(read_checked(review)[class_key(class_name)], object)
        parts = []
        grounds = {}
        for raster in opened:
            if own := [index for index, tile in enumerate(tiles) if tile.scene is raster.scene]:
                detections = suppressed(np.concatenate([found[index] for index in own]))
                detections = detections[_are_new(detections["box"], raster, to_grid(checked, crs, raster.scene))]
                parts.append(_columns(detections, raster, runs[raster.run].card, kind, crs))
                ground = shapely.union_all([tiles[index].ground for index in own])
                grounds[raster.run] = on_map(ground, raster.scene, crs)
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    shapes = shapely.from_wkb(columns.pop("geom"))
    boxes = geopandas.GeoDataFrame(columns, geometry=shapes, crs=crs).nlargest(MOST_SUGGESTIONS, "confidence")
    share = sum(tile.ground.area for tile in tiles) / sum(tile.ground.area for tile in wanted)
    return Found(boxes.reset_index(drop=True), grounds, share)


def _check_examples(review: Path, class_name: str, count: int) -> None:
    if count < FEWEST_EXAMPLES:
        raise AqeError(
            f"{review.name} has {count} drawn or accepted boxes of “{class_name}” on its imagery, and finding more "
            f"takes {FEWEST_EXAMPLES}. Draw five or ten."
        )


def _open_rasters(
    review: Path, runs: dict[int, RecordedRun], rows: Array, crs: str | None, named: Sequence[str], stack: ExitStack
) -> list[_Raster]:
    """Open each raster at the resolution that suits the examples."""
    searches = read_searches(review)
    latest = {run.source: number for number, run in sorted(runs.items())}

    def with_boxes(number: int, scene: Scene) -> _Raster:
        others = [other for other, run in runs.items() if run.source != runs[number].source]
        # A box that was drawn with QGIS's own tools names no run, and belongs to whichever raster it lies on.
        own = rows[~np.isin(rows["run"], others)]
        shapes = to_grid(own["geometry"], crs, scene)
        is_placed = shapely.intersects(shapely.centroid(shapely.envelope(shapes)), scene.outline)
        is_placed &= shapely.area(shapes) > 0
        boxes = from_polygons(shapes[is_placed]) if is_placed.any() else np.zeros((0, 5))
        return _Raster(number, scene, boxes, own["status"][is_placed])

    opened = []
    for number in latest.values():
        scene = open_at_hand(review, runs[number], searches[number], named)
        native = scene.native_m or 1.0  # a picture of unknown resolution is measured in its own pixels
        with scene.at(native, picture_m=native) as own_pixels:
            opened.append(with_boxes(number, own_pixels))
    examples = [each.having(*schema.EXAMPLE_STATUSES) for each in opened]
    natives = [each.scene.view.gsd_m or 1.0 for each in opened]
    sides = np.concatenate([boxes[:, SIDES] * native for boxes, native in zip(examples, natives, strict=True)])
    _check_examples(review, rows["class"][-1], len(sides))
    pixel = suited_pixel(sides, min(natives))
    return [with_boxes(each.run, stack.enter_context(each.scene.at(pixel))) for each in opened]


def _placed(rasters: list[_Raster], *statuses: str) -> list[Placed]:
    return [Placed(raster.scene, box) for raster in rasters for box in raster.having(*statuses)]


def _ground(scene: Scene, limit: Area | None) -> shapely.Geometry:
    return limit.on_grid(scene) if limit else scene.outline


def _nearest_first(tiles: list[Tile], rasters: list[_Raster], plane: Plane) -> list[Tile]:
    anchors = [plane.from_grid(each.having(*schema.EXAMPLE_STATUSES)[:, CENTRE], each.scene) for each in rasters]
    tree = shapely.STRtree(shapely.points(np.concatenate(anchors)))
    centres = [plane.from_grid(shapely.get_coordinates(tile.ground.centroid), tile.scene) for tile in tiles]
    _, distances = tree.query_nearest(shapely.points(np.concatenate(centres)), return_distance=True, all_matches=False)
    return [tiles[index] for index in np.argsort(distances, kind="stable")]


def _class_of(review: Path, runs: dict[int, RecordedRun], name: str) -> ObjectClass:
    """A model's spelling comes before the analyst's."""
    known = [each for run in runs.values() for each in run.card.classes if class_key(each.name) == class_key(name)]
    is_round = class_key(name) in map(class_key, read_round_classes(review)) or any(each.round for each in known)
    return ObjectClass(known[-1].name if known else name, is_round)


def _are_new(boxes: Array, raster: _Raster, checked: Array) -> Array:
    """Tell which boxes are neither on an object that has one, nor on ground that is checked for the class."""
    is_new = np.ones(len(boxes), bool)
    new, old = shapely.STRtree(shapely.polygons(corners(raster.boxes))).query(shapely.polygons(corners(boxes)))
    is_new[new[rotated_iou(boxes[new], raster.boxes[old]) > SAME_CLASS_IOU]] = False
    on_checked, _ = shapely.STRtree(checked).query(shapely.points(boxes[:, CENTRE]), "intersects")
    is_new[on_checked] = False
    return is_new


def _columns(detections: Array, raster: _Raster, card: Card, kind: ObjectClass, crs: str | None) -> dict[str, Array]:
    """Learning takes a box's prior from its score and its run's card, so the score is set to give the chance."""
    scalings = {class_key(each.name): each.confidence for each in card.classes}
    kind = replace(kind, confidence=scalings.get(class_key(kind.name), DEFAULT_SCALING))
    detections["score"] = score_of(detections["score"].astype(float), *kind.confidence)
    columns = box_columns(detections, raster.scene, replace(card, classes=(kind,)), crs)
    columns["found_by"][:] = schema.EXAMPLES
    return columns | {"run": np.full(len(detections), raster.run, np.int32)}
