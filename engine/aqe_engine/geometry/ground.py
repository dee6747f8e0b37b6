"""From a CRS's coordinates to metres east and north on the ellipsoid."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyproj
from affine import Affine

from aqe_engine.geometry.boxes import CENTRE, CORNER_SIGNS, Array, H, W, half_sides

_WGS84 = pyproj.Geod(ellps="WGS84")
_PATCH_PX = 128


class Rectangles(NamedTuple):
    """Shapes that are rectangular on the ground, with their (n, 4, 2) corners in the CRS.

    `bearing_deg` is the direction of the length, clockwise from true north, in [0, 360). The corners run
    anticlockwise, and the first two are at the end that it points to.
    """

    corners: Array
    length_m: Array
    width_m: Array
    bearing_deg: Array


@cache
def transformer(source_wkt: str, target_wkt: str = "EPSG:4326") -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source_wkt, target_wkt, always_xy=True)


@cache
def is_on_earth(crs_wkt: str) -> bool:
    """Tell a CRS with a longitude and latitude from a local site grid or another planet's, which has only a unit."""
    try:
        transformer(crs_wkt)
    except pyproj.exceptions.ProjError:
        return False
    return True


def reproject(points: Array, source_wkt: str, target_wkt: str, near: tuple[float, float] | None = None) -> Array:
    """Return (..., 2) points in another CRS. Longitudes lie within half a turn of `near`, so that none jumps."""
    if source_wkt != target_wkt:
        points = np.stack(transformer(source_wkt, target_wkt).transform(points[..., 0], points[..., 1]), -1)
    if near and is_geographic(target_wkt):
        points = points - np.round((points - near) / 360) * (360, 0)
    return points


@cache
def is_geographic(crs_wkt: str) -> bool:
    return pyproj.CRS(crs_wkt).is_geographic


def on_ground(crs_wkt: str, origins: Array, vectors: Array) -> Array:
    """Return short (n, k, 2) `vectors` that start at (n, 2) `origins`, both in the CRS, as metres east and north."""
    if not is_on_earth(crs_wkt):
        return vectors * pyproj.CRS(crs_wkt).axis_info[0].unit_conversion_factor
    to_lonlat = transformer(crs_wkt).transform
    ends = origins[:, None] + vectors
    lon, lat = (np.repeat(values, vectors.shape[1]) for values in to_lonlat(*origins.T.tolist()))
    azimuth, _, metres = _WGS84.inv(lon, lat, *to_lonlat(*ends.reshape(-1, 2).T.tolist()))
    azimuth = np.radians(azimuth)
    return np.stack([metres * np.sin(azimuth), metres * np.cos(azimuth)], -1).reshape(vectors.shape)


def rectangles(crs_wkt: str, grid: Affine, boxes: Array, has_front: Array) -> Rectangles:
    """Square up boxes, given in the pixels of a grid, on the ground, keeping their length and their area.

    The length is the longer side or, where a box has a front, the way to that.
    """
    linear = _linear(grid)
    pixel_on_ground, patch = _pixels_on_ground(crs_wkt, grid, boxes[:, CENTRE])
    ground = half_sides(boxes) @ pixel_on_ground[patch]
    sizes = np.hypot(ground[..., 0], ground[..., 1])
    length_side = np.arange(len(ground)), np.where(has_front, 0, sizes.argmax(1))
    along = ground[length_side]
    half_length = sizes[length_side]
    half_width = np.abs(np.linalg.det(pixel_on_ground))[patch] * boxes[:, W] * boxes[:, H] / 4 / half_length
    across = along[:, ::-1] * (-1, 1) * (half_width / half_length)[:, None]
    squared = np.stack([along, across], 1) @ np.linalg.solve(pixel_on_ground, linear)[patch]
    bearing_deg = (np.degrees(np.arctan2(along[:, 0], along[:, 1])) % 360).round(2) % 360
    centres = boxes[:, None, CENTRE] @ linear + (grid.c, grid.f)
    return Rectangles(centres + np.roll(CORNER_SIGNS, -1, 0) @ squared, 2 * half_length, 2 * half_width, bearing_deg)


def directions(crs_wkt: str | None, grid: Affine, points: Array, bearing_deg: Array) -> Array:
    """Return the (n, 2) vector on a grid that has each bearing at its point. Without a CRS, north is the map's y."""
    bearing_rad = np.radians(bearing_deg)
    east_north = np.stack([np.sin(bearing_rad), np.cos(bearing_rad)], -1)
    if not crs_wkt or not len(points):
        return east_north @ np.linalg.inv(_linear(grid))
    pixel_on_ground, patch = _pixels_on_ground(crs_wkt, grid, points)
    return (east_north[:, None] @ np.linalg.inv(pixel_on_ground)[patch])[:, 0]


def _pixels_on_ground(crs_wkt: str, grid: Affine, points: Array) -> tuple[Array, Array]:
    """Return (k, 2, 2), a pixel's two sides in metres east and north in some patches, and each point's patch.

    Geodesy is slow, and a pixel is alike all over a patch, so the cars of a car park share a few measurements.
    """
    linear = _linear(grid)
    patches = np.floor(points / _PATCH_PX)
    _, first, patch = np.unique(patches @ (1, 2**26), return_index=True, return_inverse=True)
    middles = (patches[first] + 0.5) * _PATCH_PX @ linear + (grid.c, grid.f)
    return on_ground(crs_wkt, middles, np.broadcast_to(linear, (len(first), 2, 2))), patch


def _linear(grid: Affine) -> Array:
    return np.array([(grid.a, grid.d), (grid.b, grid.e)])
