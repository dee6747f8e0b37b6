"""Opening a raster so that an affine transform, neither mirrored nor sheared, places it on the ground."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioIOError
from rasterio.transform import GCPTransformer, RPCTransformer
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_on_earth, on_ground

RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".img", ".ntf", ".png", ".jpg", ".jpeg", ".webp", ".bmp"}

_MAX_SHEAR = 0.03  # the cosine of the angle between a pixel's sides on the ground
_WGS84 = CRS.from_epsg(4326)

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def dataset_name(path: str | Path) -> str:
    """Return a file's absolute path. Other names that GDAL knows, such as `/vsizip//a.zip/b.tif`, stay as they are."""
    return str(Path(path).absolute()) if Path(path).exists() else str(path)


def list_rasters(names: Iterable[str | Path]) -> list[str]:
    """Replace each folder by the rasters directly in it, and name no raster twice."""
    rasters = []
    for name in names:
        if not (path := Path(name)).is_dir():
            rasters.append(name)
        elif inside := [p for p in path.iterdir() if p.suffix.lower() in RASTER_SUFFIXES and p.name[0] != "."]:
            rasters += sorted(inside)
        else:
            raise AqeError(f"{path} holds no raster ({', '.join(sorted(RASTER_SUFFIXES))}).")
    return list(dict.fromkeys(map(dataset_name, rasters)))


class Source:
    """An open raster: `file` as it is stored, and `dataset` to read from, which warps the file if it must."""

    def __init__(self, path: str, crs: str | None) -> None:
        self._open = ExitStack()  # with `closing`: a dataset's own `with` would tie it to one thread
        self.file = self.dataset = self._open.enter_context(closing(_open_file(path)))
        self._has_transform = not self.file.transform.is_identity
        self.crs = self.output_crs = _parse_crs(crs) if crs else self.file.crs or self.file.gcps[1] or None
        if self._has_transform:
            if self.crs and is_on_earth(self.crs.to_wkt()):
                self._straighten(path)
        elif self.file.rpcs or (self.file.gcps[0] and self.crs):
            self.output_crs = self.crs if self.file.gcps[0] else _WGS84
            self._warp_to_local_grid()
        else:
            self.crs = self.output_crs = None

    @property
    def transform(self) -> Affine:
        """From the dataset's pixels to `crs`. QGIS lays out a bare picture with y as minus the row."""
        return Affine.scale(1, -1) if self.dataset.transform.is_identity else self.dataset.transform

    def pixel_on_ground(self) -> Array:
        """Return the central pixel's two sides, rightwards and downwards, as metres east and north."""
        t = self.transform
        centre = t @ (self.dataset.width / 2, self.dataset.height / 2)
        return on_ground(self.crs.to_wkt(), np.array([centre]), np.array([[[t.a, t.d], [t.b, t.e]]]))[0]

    def to_file_pixels(self, points: Array) -> Array:
        """Return (n, 2) points in the dataset's pixels as points in the file's."""
        if self.dataset is self.file or not len(points):
            return points
        xs, ys = transform(self.crs, self.output_crs, *(self.transform @ tuple(points.T)))
        if self._has_transform:
            return np.column_stack(~self.file.transform @ (np.array(xs), np.array(ys)))
        with self._control() as control:
            return np.column_stack(control.rowcol(xs, ys, op=np.positive)[::-1])

    def close(self) -> None:
        self._open.close()

    def _straighten(self, path: str) -> None:
        right, down = sides = self.pixel_on_ground()
        if not np.isfinite(sides).all() or not np.linalg.det(sides):
            raise RasterError(f"The coordinates of {path} lie outside its CRS. Name the right one with --crs.")
        t = self.file.transform
        if abs(right @ down) > _MAX_SHEAR * np.hypot(*right) * np.hypot(*down):
            self._warp_to_local_grid()
        elif np.linalg.det(sides) > 0:
            upright = t @ Affine.translation(0, self.file.height) @ Affine.scale(1, -1)
            self._warp(self.crs, upright, self.file.width, self.file.height, Resampling.nearest)

    def _warp_to_local_grid(self) -> None:
        file = self.file
        if self._has_transform:
            x, y = file.transform @ (file.width / 2, file.height / 2)
        else:
            with self._control() as control:
                x, y = control.xy(file.height / 2, file.width / 2)
        (lon,), (lat,) = transform(self.output_crs, _WGS84, [x], [y])
        local = CRS.from_dict(proj="tmerc", lat_0=lat, lon_0=lon, datum="WGS84")
        self._warp(local, None, None, None, Resampling.cubic)

    def _warp(self, crs: CRS, grid: Affine | None, width: int | None, height: int | None, how: Resampling) -> None:
        warped = WarpedVRT(self.file, self.output_crs, crs, transform=grid, width=width, height=height, resampling=how)
        self.dataset, self.crs = self._open.enter_context(closing(warped)), crs

    def _control(self) -> GCPTransformer | RPCTransformer:
        return GCPTransformer(self.file.gcps[0]) if self.file.gcps[0] else RPCTransformer(self.file.rpcs)


def _open_file(path: str) -> rasterio.DatasetReader:
    try:
        file = rasterio.open(path)
    except RasterioIOError as error:
        if not Path(path).exists():
            raise RasterError(f"There is no file {path}.") from error
        raise RasterError(f"{path} cannot be read as a raster: {error}") from error
    if not file.count:
        file.close()
        raise RasterError(f"{path} has no bands of its own. Save the one image to search as a GeoTIFF.")
    return file


def _parse_crs(text: str) -> CRS:
    try:
        return CRS.from_user_input(text)
    except (CRSError, ValueError) as error:
        raise AqeError(f"{text!r} is not a CRS. Give one such as EPSG:32631.") from error
