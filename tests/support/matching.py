"""Comparing two runs' boxes, with shapely and none of the engine's own geometry."""

import geopandas
import numpy as np
import shapely

_FEWEST_STRONG = 40


def share_matched(boxes, others):
    """Return the share of strong `boxes` that one of `others`, of the same class, overlaps with an IoU over 0.5.

    Strong means a score over 0.5 or, as a small scene has few of those, among the forty best.
    """
    strong = boxes.nlargest(max(_FEWEST_STRONG, (boxes.score > 0.5).sum()), "score")
    assert len(strong) >= _FEWEST_STRONG, "too few boxes to compare"
    a, b = strong.geometry.to_numpy(), others.geometry.to_numpy()
    i, j = shapely.STRtree(b).query(a, "intersects")
    iou = shapely.area(a[i] & b[j]) / shapely.area(a[i] | b[j])
    is_match = (iou > 0.5) & (strong["class"].to_numpy()[i] == others["class"].to_numpy()[j])
    return len(np.unique(i[is_match])) / len(strong)


def agreement(a, b):
    """Return the lower of the shares matched each way."""
    return min(share_matched(a, b), share_matched(b, a))


def median_shift(a, b):
    """Return the typical (x, y) from the centre of a box in `b` to that of its twin in `a`."""
    a, b = a.centroid.to_numpy(), b.centroid.to_numpy()
    i, j = shapely.STRtree(b).query_nearest(a, max_distance=2)
    return np.median(shapely.get_coordinates(a[i]) - shapely.get_coordinates(b[j]), 0)


def in_pixels(boxes, ground):
    """Return boxes on the map as boxes in the pixels of a `Ground`."""
    t = ~ground.transform
    moved = boxes.to_crs(ground.crs).affine_transform([t.a, t.b, t.d, t.e, t.c, t.f])
    return boxes.set_geometry(moved).set_crs(None, allow_override=True)


def read_dota(path):
    rows = [line.split() for line in path.read_text(encoding="utf-8").splitlines()]
    corners = np.array([row[:8] for row in rows], float).reshape(-1, 4, 2)
    columns = {"class": [row[8] for row in rows], "score": [float(row[9]) for row in rows]}
    return geopandas.GeoDataFrame(columns, geometry=shapely.polygons(corners))


def layer(path, name="detections"):
    return geopandas.read_file(path, layer=name)
