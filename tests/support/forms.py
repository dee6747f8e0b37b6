"""The ways in which the same ground can be stored.

A form takes a `Ground` and a path without a suffix, and writes a file. It returns the file's path, and with it the
ground if it has moved that elsewhere on the Earth.
"""

import math

import numpy as np
import pyproj
import rasterio.shutil
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.warp import Resampling, reproject

from support.rasters import Ground


def moved(ground, lon, lat, crs):
    """Return the ground with its centre at another place."""
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    _, height, width = ground.values.shape
    gsd_m = ground.transform.a
    return Ground(ground.values, Affine(gsd_m, 0, x - gsd_m * width / 2, 0, -gsd_m, y + gsd_m * height / 2), crs)


def regridded(ground, crs, linear):
    """Return the ground resampled to the grid in `crs` whose pixel is the affine `linear`."""
    count, height, width = ground.values.shape
    corners = ground.transform @ (np.array([0, width, width, 0]), np.array([0, 0, height, height]))
    x, y = ~linear @ pyproj.Transformer.from_crs(ground.crs, crs, always_xy=True, force_over=True).transform(*corners)
    transform = linear @ Affine.translation(x.min(), y.min())
    values = np.zeros((count, math.ceil(np.ptp(y)), math.ceil(np.ptp(x))), ground.values.dtype)
    places = {"src_transform": ground.transform, "src_crs": ground.crs, "dst_transform": transform, "dst_crs": crs}
    reproject(ground.values, values, **places, resampling=Resampling.lanczos, XSCALE=1, YSCALE=1)
    return Ground(values, transform, crs)


def _projected(lon, lat, local_crs, crs, units_a_metre):
    def form(ground, path):
        ground = moved(ground, lon, lat, local_crs)
        side = ground.transform.a * units_a_metre
        return regridded(ground, crs, Affine.scale(side, -side)).write(f"{path}.tif"), ground

    return form


def _on_grid(change):
    def form(ground, path):
        side = ground.transform.a
        return regridded(ground, ground.crs, Affine.scale(side, -side) @ change).write(f"{path}.tif")

    return form


def _stored(change=lambda ground: ground, suffix="tif", **profile):
    return lambda ground, path: change(ground).write(f"{path}.{suffix}", **profile)


def _scaled(top, dtype):
    return _stored(lambda ground: ground.having((ground.values * (top / ground.values.max())).astype(dtype)))


def _banded(order, dtype, **profile):
    """Write red, green and blue as the bands 0, 1 and 2 of `order`, and noise as each 3."""

    def change(ground):
        rgb = ground.in_bytes().values if dtype == "uint8" else ground.values.repeat(3 // len(ground.values), 0)
        other = np.random.default_rng(0).integers(0, 256, (1, *rgb.shape[1:]))
        return ground.having(np.concatenate([rgb, other])[list(order)].astype(dtype))

    return _stored(change, **profile)


def _mirrored(axis):
    def change(ground):
        _, height, width = ground.values.shape
        flip = Affine(1, 0, 0, 0, -1, height) if axis == 1 else Affine(-1, 0, width, 0, 1, 0)
        return Ground(np.flip(ground.values, axis), ground.transform @ flip, ground.crs)

    return _stored(change)


def _in_degrees(ground):
    """Return the affine transform from pixels to longitude and latitude that fits a small scene."""
    to_degrees = pyproj.Transformer.from_crs(ground.crs, 4326, always_xy=True).transform
    o, x, y = (np.array(to_degrees(*(ground.transform @ point))) for point in ((0, 0), (500, 0), (0, 500)))
    return Affine(*np.column_stack([(x - o) / 500, (y - o) / 500, o]).ravel())


def gcps(ground, path):
    points = [GroundControlPoint(y, x, *(_in_degrees(ground) @ (x, y))) for x in (0, 99, 250) for y in (0, 99, 250)]
    return ground.write(f"{path}.tif", transform=None, crs="EPSG:4326", gcps=points)


def rpcs(ground, path):
    """A camera that looks from the side at ground 800 m high: read at sea level, it would be 100 pixels out."""
    lon, lat = _in_degrees(ground) @ (0.5, 0.5)
    t, one = ~_in_degrees(ground), [1] + [0] * 19
    columns, rows = [0, t.a, t.b, 100] + [0] * 16, [0, t.d, t.e] + [0] * 17
    camera = RPC(800, 800, lat, 1, one, rows, 0, 1, lon, 1, one, columns, 0, 1)
    return ground.write(f"{path}.tif", transform=None, crs=None, rpcs=camera)


def palette(ground, path):
    picture = Image.fromarray(ground.in_bytes().values.transpose(1, 2, 0)).quantize(method=Image.Quantize.MEDIANCUT)
    colours = dict(enumerate(np.reshape(picture.getpalette(), (-1, 3)).tolist()))
    return ground.having(np.array(picture)[None]).write(f"{path}.tif", palette=colours, photometric="palette")


def _hidden_collar(ground):
    """Return bytes with a collar full of cars, and the mask that hides it."""
    ground = ground.in_bytes()
    wrapped = np.pad(ground.values, ((0, 0), (100, 100), (100, 100)), "wrap")
    return ground.with_collar(0).having(wrapped), np.pad(np.full(ground.values.shape[1:], 255, np.uint8), 100)


def _with_alpha(tags="red green blue alpha", **profile):
    def form(ground, path):
        ground, mask = _hidden_collar(ground)
        values = np.concatenate([ground.values[np.arange(len(tags.split()) - 1) % 3], [mask]])
        return ground.having(values).write(f"{path}.tif", tags=tags, **profile)

    return form


def masked(ground, path):
    ground, mask = _hidden_collar(ground)
    return ground.write(f"{path}.tif", mask=mask)


def vrt(ground, path):
    rasterio.shutil.copy(ground.write(f"{path}.tif"), f"{path}.vrt", driver="VRT")
    return f"{path}.vrt"


def _widened(ground):
    return ground.having(ground.in_bytes().values[[0, 1, 2, 0]].astype("uint16")).with_collar(256)


def _floats_with_collar(value, **profile):
    return _stored(lambda ground: ground.having(ground.values.astype("float32")).with_collar(value), **profile)


GEOMETRIES = {
    "degrees": _projected(4.4, 52, "EPSG:32631", "EPSG:4326", 1 / 111_200),
    "web mercator at 70 north": _projected(21, 70, "EPSG:32634", "EPSG:3857", 1 / math.cos(math.radians(70))),
    "feet": _projected(-74, 40.7, "EPSG:32118", "EPSG:2263", 1 / 0.3048),
    "antimeridian in degrees": _projected(180, -16.8, "EPSG:32760", "EPSG:4326", 1 / 111_200),
    "antimeridian in metres": _projected(180, -16.8, "EPSG:32760", "EPSG:32760", 1),
    "rotated": _on_grid(Affine.rotation(30)),
    "sheared": _on_grid(Affine.shear(20, 0)),
    "non-square": _on_grid(Affine.scale(0.5, 1)),
    "south-up": _mirrored(1),
    "east-left": _mirrored(2),
    "gcps": gcps,
    "rpcs": rpcs,
}
FORMS = GEOMETRIES | {
    "8 bits": _scaled(255, "uint8"),
    "11 bits": _scaled(2047, "uint16"),
    "16 bits": _scaled(65000, "uint16"),
    "signed": _scaled(10000, "int16"),
    "float": _scaled(0.6, "float32"),
    "palette": palette,
    "bgr": _banded((2, 1, 0), "uint8", tags="blue green red"),
    "four bands": _banded((0, 1, 2, 3), "uint8", photometric="minisblack"),
    "four bands by wavelength": _banded((2, 1, 0, 3), "uint16"),
    "eight bands": _banded((3, 2, 1, 3, 0, 3, 3, 3), "uint16"),
    "infrared tagged as alpha": _banded((0, 1, 2, 3), "uint8", tags="red green blue alpha"),
    "nodata": _floats_with_collar(5000, nodata=5000),
    "white nodata": _stored(lambda ground: ground.in_bytes().with_collar(255), nodata=255),
    "nan": _floats_with_collar(np.nan),
    "undeclared fill value": _floats_with_collar(-3.4e38),
    "undeclared high fill value": _floats_with_collar(3.4e38),
    "undeclared black collar": _stored(lambda ground: ground.with_collar(0)),
    "alpha": _with_alpha(),
    "alpha after infrared": _with_alpha("red green blue undefined alpha"),
    "alpha and nodata": _with_alpha(nodata=0),
    "bytes widened for nodata": _stored(_widened, nodata=256),
    "mask": masked,
    "striped": _stored(compress="lzw", blockysize=1),
    "tiled": _stored(tiled=True, blockxsize=128, blockysize=128, interleave="band"),
    "cog": _stored(driver="COG", blocksize=128),
    "vrt": vrt,
    "jpeg 2000": _stored(suffix="jp2", reversible=True, quality=100),
    "jpeg": _stored(Ground.in_bytes, "jpg", quality=95),
    "spaces and accents": _stored(suffix=" São Tomé 東京 (1).tif"),
}
