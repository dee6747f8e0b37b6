"""Polygons that a user supplies, as an area to search or as zones: reading, mending, and taking them to another CRS."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import pyproj
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_geographic, reproject
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named

LONLAT = "EPSG:4326"
FARTHEST = 1e10
"""No map reaches this far, in any CRS's unit."""

_PIECES_AN_OUTLINE = 256  # a long straight edge bends in another CRS
_STRAIGHT_DEG = 0.001  # and one this short does not
_STRAIGHT_UNITS = 100


class Layer(NamedTuple):
    """A shape may be None, invalid, or no polygon."""

    shapes: Array
    fields: dict[str, Array]
    crs: str | None


def read_polygon_layers(path: Path, *, with_fields: bool) -> list[Layer]:
    """Return a file's one layer of polygons or, of KML, whose layers are only folders, all of them."""
    if not path.exists():
        raise AqeError(f"There is no file {path}.")
    try:
        with plainly_named(path) as source:
            names = [name for name, kind in pyogrio.list_layers(source) if kind and "Point" not in kind]
            layers = {name: _read_layer(source, name, with_fields) for name in names}
    except (*GDAL_FAILURES, UnicodeDecodeError) as error:
        remedy = "Unzip it" if path.suffix.lower() == ".zip" else "Save it as a GeoPackage or GeoJSON"
        raise AqeError(f"{path} cannot be read as a vector file ({str(error).split('.;')[0]}). {remedy}.") from error
    layers = {name: layer for name, layer in layers.items() if is_polygon(layer.shapes).any()}
    if not layers:
        raise AqeError(f"{path} holds no polygon.")
    if len(layers) > 1 and path.suffix.lower() not in (".kml", ".kmz"):
        raise AqeError(f"{path} has {len(layers)} layers of polygons: {', '.join(layers)}. Save one of them apart.")
    return list(layers.values())


def is_polygon(shapes: Array) -> Array:
    return (shapely.get_dimensions(shapes) == 2) & (shapely.length(shapes) > 0)


def known_crs(crs: str | None) -> str | None:
    """A GeoPackage cannot leave its CRS out, and names one of its stand-ins "Undefined geographic SRS"."""
    return None if not crs or "undefined" in pyproj.CRS(crs).name.lower() else crs


def check_coordinates(shapes: Array, crs: str | None, title: str) -> None:
    reach = np.abs(shapely.get_coordinates(shapes)).max(initial=0)
    if not reach < FARTHEST:
        raise AqeError(f"{title} has a corner far beyond any map. Correct or remove that polygon.")
    if crs and is_geographic(crs) and reach > 720:
        raise AqeError(f"{title} should hold longitudes and latitudes, but does not. Save it again with its true CRS.")


def polygonal(shapes: Array) -> Array:
    """Return each shape as a valid polygon or multipolygon, which is empty for a point, a line or nothing."""
    shapes = np.array(shapes, object)
    is_flawed = ~shapely.is_valid(shapes) | ~np.isin(shapely.get_type_id(shapes), (3, 6))
    for index in np.flatnonzero(is_flawed):
        parts = shapely.get_parts(shapely.get_parts(shapes[index]))
        polygons = parts[shapely.get_dimensions(parts) == 2]
        mended = shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))
        shapes[index] = mended if mended.area else shapely.Polygon()
    return shapes


def clip(shapes: Array, ground: shapely.Geometry) -> Array:
    """Return each valid shape's part of the ground, sparing the overlay for those that are wholly on or off it."""
    shapely.prepare(ground)
    parts = np.where(shapely.intersects(ground, shapes), shapes, shapely.Polygon())
    is_cut = ~shapely.is_empty(parts) & ~shapely.covers(ground, parts)
    parts[is_cut] = polygonal(parts[is_cut] & ground)
    return parts


def densified(polygons: Array, crs: str | None) -> Array:
    """Return polygons with edges so short that they stay straight in another CRS."""
    shortest = _STRAIGHT_DEG if crs and is_geographic(crs) else _STRAIGHT_UNITS
    return shapely.segmentize(polygons, np.maximum(shapely.length(polygons) / _PIECES_AN_OUTLINE, shortest))


def in_degrees(polygons: Array, crs: str) -> Array:
    """Return polygons in longitude and latitude. One that crosses the antimeridian counts on, and stays whole."""
    unbroken = pyproj.Transformer.from_crs(crs, LONLAT, always_xy=True, force_over=True).transform
    return shapely.transform(densified(polygons, crs), unbroken, interleaved=False)


def surroundings(points: Array, crs: str, least_margin_deg: float = 0) -> shapely.Geometry:
    """Return a generous box of longitude and latitude round some points, and the same a turn to either side.

    Polygons are clipped to it on their way to a projection, since most have no place for the world's far side.
    """
    degrees = reproject(points, crs, LONLAT, tuple(reproject(points[0], crs, LONLAT)))
    margin_deg = max(np.ptp(degrees, axis=0).sum() / 50, least_margin_deg)
    west, south = degrees.min(0) - margin_deg
    east, north = degrees.max(0) + margin_deg
    turns = np.array([-360, 0, 360])
    return shapely.union_all(shapely.box(west + turns, max(south, -90), east + turns, min(north, 90)))


def _read_layer(path: Path, name: str, with_fields: bool) -> Layer:
    meta, _, wkb, columns = pyogrio.raw.read(path, layer=name, columns=None if with_fields else [], force_2d=True)
    fields = dict(zip(meta["fields"], columns, strict=True))
    return Layer(shapely.from_wkb(wkb, on_invalid="fix"), fields, known_crs(meta["crs"]))
