"""From detections on a scene's grid to polygons and fields on the map."""

import numpy as np
import shapely

from aqe_engine.geometry.boxes import Array, corners, half_sides
from aqe_engine.geometry.ground import rectangles, transformer
from aqe_engine.imagery.scene import Scene
from aqe_engine.models.card import Card


def box_columns(detections: Array, scene: Scene, card: Card, crs: str | None) -> dict[str, Array]:
    """Return `geom`, in `crs`, and the fields that docs/formats.md lists for a detection."""
    boxes, labels = detections["box"], detections["label"]
    matrix = np.reshape(scene.transform, (3, 3)).T
    linear, origin = matrix[:2, :2], matrix[2, :2]
    if scene.crs and len(boxes):
        points, length_m, width_m, azimuth_deg = rectangles(
            scene.crs, boxes[:, :2] @ linear + origin, half_sides(boxes) @ linear
        )
        is_round = np.array([each.round for each in card.classes])[labels]
        azimuth_deg[is_round | (length_m < card.near_square_ratio * width_m)] = np.nan
    else:
        points = corners(boxes)[:, ::-1] @ linear + origin
        length_m = width_m = azimuth_deg = np.full(len(boxes), np.nan)
    sigma_rad = detections["sigma_rad"].astype(float)
    return {
        "geom": shapely.polygons(_reprojected(points, scene.crs, crs)),
        "class": np.array(card.names, object)[labels],
        "score": detections["score"].astype(float).round(4),
        "angle_quality": (1 - sigma_rad).clip(0).round(4),
        "angle_sigma_deg": np.degrees(sigma_rad).round(2),
        "azimuth_deg": azimuth_deg,
        "length_m": length_m.round(3),
        "width_m": width_m.round(3),
        "status": np.full(len(boxes), "unreviewed", object),
    }


def on_map(geometry: shapely.Geometry, scene: Scene, crs: str | None) -> shapely.Geometry:
    """Return a geometry of the scene's grid in `crs`."""

    def move(points: Array) -> Array:
        return _reprojected(np.column_stack(scene.transform @ tuple(points.T))[None], scene.crs, crs)[0]

    return shapely.transform(geometry if crs == scene.crs else geometry.segmentize(1024), move)


def _reprojected(shapes: Array, source: str | None, target: str | None) -> Array:
    """Move (n, k, 2) points. In degrees, each shape stays in one piece across the antimeridian."""
    if not source or not target or source == target:
        return shapes
    move = transformer(source, target)
    x, y = move.transform(shapes[..., 0], shapes[..., 1])
    if move.target_crs and move.target_crs.is_geographic:
        x = np.unwrap(x, period=360)
    return np.stack([x, y], -1)
