"""Cutting a labelled scene into windows that share out its boxes and its checked ground, each to exactly one."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array, corners, envelopes
from aqe_training.sample import Checked, Sample

BLOCK_PX = 400
"""Small, so that even one reviewed scene has places to hold out."""

_CONTEXT_PX = 64


def blocks_holding(geometries: Array, size: tuple[int, int], side_px: int = BLOCK_PX) -> Array:
    """Return the squares of ground, of a grid of about `side_px` over a scene, that any of `geometries` touches."""
    xs, ys = (np.linspace(0, side, max(1, round(side / side_px)) + 1).round() for side in size)
    left, top, right, bottom = shapely.bounds(shapely.get_parts(geometries[~shapely.is_empty(geometries)])).T
    spans = np.column_stack([_cell(xs, left), _cell(ys, top), _cell(xs, right), _cell(ys, bottom)])
    cells = {
        (row, column)
        for x0, y0, x1, y1 in np.unique(spans, axis=0).tolist()
        for row in range(y0, y1 + 1)
        for column in range(x0, x1 + 1)
    }
    row, column = np.array(sorted(cells), int).reshape(-1, 2).T
    blocks = shapely.box(xs[column], ys[row], xs[column + 1], ys[row + 1])
    return blocks[np.unique(shapely.STRtree(geometries).query(blocks, "intersects")[0])]


def cut(whole: Sample, side_px: int = BLOCK_PX, context_px: int = _CONTEXT_PX) -> list[Sample]:
    """Return a window for each block of a whole scene that holds a box's centre or checked ground.

    A window shows its block, its boxes whole, and some context. Nothing beyond the block is checked in it, nor is the
    ground under another block's box, so no label is in two windows.
    """
    size = whole.window[2:]
    polygons = shapely.polygons(corners(whole.boxes))
    areas, rejections = (np.array([each.area for each in part], object) for part in (whole.checked, whole.rejected))
    centres = [shapely.centroid(part) for part in (polygons, rejections)]
    centres = [shapely.transform(part, lambda xy: xy.clip(0, size)) for part in centres]
    blocks = blocks_holding(np.concatenate([*centres, areas]), size, side_px)
    owners, rejection_owners = (_owners(part, blocks) for part in centres)
    boxes_near = shapely.STRtree(polygons)
    areas_near = shapely.STRtree(areas)

    windows = []
    for index, block in enumerate(blocks):
        near = boxes_near.query(block)
        own = np.flatnonzero(owners == index)
        foreign = near[owners[near] != index]
        checked = merged(Checked(areas[i] & block, whole.checked[i].classes) for i in areas_near.query(block))
        part = replace(
            whole.subset(own),
            checked=without(checked, polygons[foreign], whole.names[foreign]),
            rejected=tuple(whole.rejected[i] for i in np.flatnonzero(rejection_owners == index)),
        )
        if len(own) or part.checked or part.rejected:
            windows.append(_window(part, block, context_px))
    return windows


def merged(checked: Iterable[Checked]) -> tuple[Checked, ...]:
    """Return one entry for each set of classes, less what has no area."""
    parts: dict[frozenset[str], list[shapely.Geometry]] = {}
    for area, classes in checked:
        if classes and area.area:
            parts.setdefault(classes, []).extend(part for part in shapely.get_parts(area) if part.area)
    return tuple(Checked(shapely.union_all(areas), classes) for classes, areas in parts.items())


def without(checked: tuple[Checked, ...], polygons: Array, names: Array) -> tuple[Checked, ...]:
    """Return `checked`, less the ground under each polygon for the class that it names."""
    kept = []
    for area, classes in checked:
        affected = sorted(classes.intersection(names[shapely.intersects(area, polygons)].tolist()))
        kept.append(Checked(area, classes.difference(affected)))
        kept += [Checked(area - shapely.union_all(polygons[names == name]), frozenset([name])) for name in affected]
    return tuple(each for each in kept if each.classes and each.area.area)


def _cell(edges: Array, values: Array) -> Array:
    return (np.searchsorted(edges, values, "right") - 1).clip(0, len(edges) - 2)


def _owners(points: Array, blocks: Array) -> Array:
    """Return the index of one block for each point, even for one on the edge between two."""
    owners = np.zeros(len(points), int)
    point, block = shapely.STRtree(blocks).query(points, "intersects")
    owners[point] = block
    return owners


def _window(part: Sample, block: shapely.Polygon, context_px: int) -> Sample:
    """Move a block's part of a scene's labels into a window of its own."""
    x, y = map(int, block.bounds[:2])
    seen = np.add(block.bounds, (-context_px, -context_px, context_px, context_px)).clip(0, part.window[2:] * 2)
    bounds = np.vstack([seen, envelopes(part.boxes), *(each.area.bounds for each in part.rejected)])
    left, top = np.floor(bounds[:, :2].min(0))
    right, bottom = np.ceil(bounds[:, 2:].max(0))

    def moved(checked: tuple[Checked, ...]) -> tuple[Checked, ...]:
        return tuple(Checked(shapely.transform(area, lambda xy: xy - (left, top)), names) for area, names in checked)

    return replace(
        part,
        name=f"{part.name}__x{x}_y{y}",
        place=f"{part.place}__x{x}_y{y}",
        window=(int(left), int(top), int(right - left), int(bottom - top)),
        boxes=part.boxes - (left, top, 0, 0, 0),
        outlines=None if part.outlines is None else part.outlines - (left, top),
        checked=moved(part.checked),
        rejected=moved(part.rejected),
    )
