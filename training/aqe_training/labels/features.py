"""Polygons with attributes, as a vector file holds them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array, from_polygons
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.area import to_grid
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named
from aqe_training.labels.vocabulary import tidy

_FARTHEST = 1e10  # in any CRS's unit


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


def read_features(path: Path, layer: str, fields: list[str] | None = None) -> Features:
    try:
        with plainly_named(path) as source:
            meta, fids, wkb, columns = pyogrio.raw.read(source, layer, columns=fields, force_2d=True, return_fids=True)
    except (*GDAL_FAILURES, UnicodeDecodeError) as error:
        raise unreadable(path, error) from error
    with np.errstate(invalid="ignore"):
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
        geometries[~(shapely.length(geometries) < _FARTHEST)] = shapely.Polygon()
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
    return boxes, has_area & ((boxes[:, :2] >= 0) & (boxes[:, :2] <= (scene.width, scene.height))).all(1)
