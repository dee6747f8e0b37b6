"""Polygons with attributes, as a vector file holds them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import CENTRE, THETA, Array, facing, facing_first_edge, from_polygons
from aqe_engine.geometry.ground import directions
from aqe_engine.geometry.polygons import FARTHEST
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.area import to_grid
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named
from aqe_training.labels.annotation import is_number
from aqe_training.labels.vocabulary import tidy

_ASKEW_DEG = 20  # a heading further than this from all of its box's axes is stale, or the box is only an envelope


class Features(NamedTuple):
    """A layer's features. A missing or broken geometry is an empty polygon, and field names are in lower case."""

    fids: Array
    geometries: Array
    fields: dict[str, Array]
    crs: str | None

    def text(self, field: str) -> Array:
        """Return a field's values as tidy text, which is empty for null."""
        values = self.fields[field].tolist()
        is_real = self.fields[field].dtype.kind == "f"  # as is a field of whole numbers that has a null
        known = {value for value in values if value is not None and value == value}
        texts = {value: f"{value:.15g}" if is_real else tidy(str(value)) for value in known}
        return np.array([texts.get(value, "") for value in values], str)

    def numbers(self, field: str) -> Array:
        """Return a field's values, with NaN for any that is no number, and for all if there is no such field."""
        values = self.fields.get(field, np.full(len(self.fids), np.nan))
        if values.dtype.kind in "fiu":
            return values.astype(float)
        return np.array([float(text) if is_number(text) else np.nan for text in self.text(field)])


def read_features(path: Path, layer: str, fields: list[str] | None = None) -> Features:
    try:
        with plainly_named(path) as source:
            meta, fids, wkb, columns = pyogrio.raw.read(source, layer, columns=fields, force_2d=True, return_fids=True)
    except (*GDAL_FAILURES, UnicodeDecodeError) as error:
        raise unreadable(path, error) from error
    with np.errstate(invalid="ignore"):
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
        geometries[~(shapely.length(geometries) < FARTHEST)] = shapely.Polygon()
    return Features(fids, geometries, dict(zip(map(str.lower, meta["fields"]), columns, strict=True)), meta["crs"])


def unreadable(path: Path, error: Exception) -> AqeError:
    return AqeError(f"{path} cannot be read as a vector file: {str(error).split(';')[0]}")


def on_grid(geometries: Array, crs: str | None, scene: Scene) -> Array:
    """Return geometries in a scene's pixels. Those that have no place in its CRS become empty."""
    points, owners = shapely.get_coordinates(geometries, return_index=True)
    if len(points) < 2:
        return np.full(len(geometries), shapely.Polygon())
    with np.errstate(invalid="ignore"):
        # The points travel as one line, as a ring with a point at infinity cannot be built.
        points = shapely.get_coordinates(to_grid(shapely.linestrings(points[None]), crs, scene))
    placed = shapely.set_coordinates(geometries.copy(), np.nan_to_num(points, posinf=0, neginf=0))
    placed[owners[~np.isfinite(points).all(1)]] = shapely.Polygon()
    return placed


def boxes_in(scene: Scene, polygons: Array) -> tuple[Array, Array]:
    """Return the box round each of a scene's polygons, and whether it has an area and its centre in the scene."""
    boxes = np.zeros((len(polygons), 5))
    has_area = shapely.area(shapely.convex_hull(polygons)) > 0
    if has_area.any():
        boxes[has_area] = from_polygons(polygons[has_area])
    # Where the model was unsure of the front, a review keeps its best guess in the order of the corners.
    is_quadrilateral = has_area & (shapely.get_num_coordinates(polygons) == 5)
    rings = shapely.get_coordinates(polygons[is_quadrilateral]).reshape(-1, 5, 2)
    boxes[is_quadrilateral] = facing_first_edge(boxes[is_quadrilateral], rings[:, :4])
    return boxes, has_area & ((boxes[:, :2] >= 0) & (boxes[:, :2] <= (scene.width, scene.height))).all(1)


def with_fronts(scene: Scene, boxes: Array, heading_deg: Array) -> tuple[Array, Array]:
    """Return a scene's boxes, spelt to point along their headings, and which of them have one."""
    has_front = np.isfinite(heading_deg)
    ahead = directions(scene.crs, scene.transform, boxes[has_front, CENTRE], heading_deg[has_front])
    boxes = boxes.copy()
    boxes[has_front] = facing(boxes[has_front], ahead)
    turn = np.arctan2(ahead[:, 1], ahead[:, 0]) - boxes[has_front, THETA]
    has_front[has_front] = np.cos(turn) > np.cos(np.radians(_ASKEW_DEG))
    return boxes, has_front
