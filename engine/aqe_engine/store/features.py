"""From detections on a scene's grid to polygons and fields on the map."""

import struct

import numpy as np
import shapely
from pyproj.exceptions import ProjError

from aqe_contract.confidence import confidence
from aqe_contract.schema import UNREVIEWED
from aqe_engine.errors import RasterError
from aqe_engine.geometry.boxes import Array, corners
from aqe_engine.geometry.ground import rectangles, reproject
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card

_QUADRILATERAL = struct.pack("<BIII", 1, 3, 1, 5)  # little-endian; a polygon; one ring; five points


def box_columns(detections: Array, scene: Scene, card: Card, crs: str | None) -> dict[str, Array]:
    """Return `geom`, as WKB in `crs`, and the schema's fields of a box but `run`."""
    boxes = detections["box"]
    labels = detections["label"]
    if scene.crs and len(boxes):
        has_front = detections["front"] > 0
        points, length_m, width_m, bearing_deg = rectangles(scene.crs, scene.transform, boxes, has_front)
        is_round = np.array([each.round for each in card.classes])[labels]
        is_oblong = length_m >= card.near_square_ratio * width_m
        azimuth_deg = np.where(has_front | (is_oblong & ~is_round), (bearing_deg % 180).round(2), np.nan)
        heading_deg = np.where(has_front & (detections["front"] >= card.sure_front), bearing_deg, np.nan)
    else:
        points = np.transpose(scene.transform @ tuple(corners(boxes)[:, [2, 1, 0, 3]].T))
        length_m = width_m = azimuth_deg = heading_deg = np.full(len(boxes), np.nan)
    sigma_rad = detections["sigma_rad"].astype(float)
    scaling = np.array([each.confidence for each in card.classes])[labels]
    return {
        "geom": _as_wkb(_into(crs, points, scene)),
        "class": np.array(card.names, object)[labels],
        "score": detections["score"].astype(float).round(4),
        "angle_quality": (1 - sigma_rad).clip(0).round(4),
        "angle_sigma_deg": np.degrees(sigma_rad).round(2),
        "azimuth_deg": azimuth_deg,
        "length_m": length_m.round(3),
        "width_m": width_m.round(3),
        "status": np.full(len(boxes), UNREVIEWED, object),
        "confidence": confidence(detections["score"].astype(float), *scaling.T).round(4),
        "heading_deg": heading_deg,
        "auto_decision": np.full(len(boxes), None, object),
        "found_by": np.full(len(boxes), None, object),
    }


def on_map(geometry: shapely.Geometry, scene: Scene, crs: str | None) -> shapely.Geometry:
    """Return a geometry of the scene's grid in `crs`."""

    def move(points: Array) -> Array:
        return _into(crs, np.column_stack(scene.transform @ tuple(points.T)), scene)

    return shapely.transform(geometry if crs == scene.crs else geometry.segmentize(1024), move)


def check_fits(scene: Scene, crs: str | None) -> None:
    """Raise unless a scene's boxes can be written in `crs`, which an earlier raster has set."""
    if crs == scene.output_crs:
        return
    if not crs or not scene.crs:
        raise RasterError(f"{scene.name}: rasters with and without a CRS cannot share an output. Run it alone.")
    corner, far_corner = np.array([scene.transform @ (0, 0), scene.transform @ (1, 1)])
    try:
        back = reproject(reproject(corner, scene.crs, crs), crs, scene.crs, tuple(corner))
    except ProjError:
        back = np.full(2, np.inf)
    # A change of datum may come back a little off; a place that the projection cannot hold comes back nowhere near.
    if not np.linalg.norm(back - corner) < 100 * np.linalg.norm(far_corner - corner):
        raise RasterError(f"{scene.name} lies outside the first raster's CRS. Run it alone, or write a .geojson file.")


def _as_wkb(corners: Array) -> Array:
    """Going through shapely's polygons would cost a crowded scene a tenth of its time."""
    polygons = np.empty(len(corners), [("header", "V13"), ("ring", "<f8", (5, 2))])
    polygons["header"] = _QUADRILATERAL
    polygons["ring"] = corners[:, [0, 1, 2, 3, 0]]
    return polygons.view(f"V{polygons.itemsize}").astype(object)


def _into(crs: str | None, points: Array, scene: Scene) -> Array:
    """Move points from the scene's CRS. In degrees, the scene stays in one piece across the antimeridian."""
    if not scene.crs or not scene.output_crs or not crs or crs == scene.crs:
        return points
    return reproject(points, scene.crs, crs, tuple(reproject(np.array(scene.output_centre), scene.output_crs, crs)))
