"""Opening a raster so that an affine transform, neither mirrored nor sheared, places it on the ground."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import CRSError, RasterioIOError
from rasterio.transform import GCPTransformer, RPCTransformer
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window, subdivide

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_on_earth, on_ground, reproject
from aqe_engine.imagery.files import exact_reading, gdal_cause, open_file, parts_of
from aqe_engine.imagery.remote import is_remote

_MAX_SHEAR = 0.03  # the cosine of the angle between a pixel's sides on the ground
_WGS84 = CRS.from_epsg(4326)
# For each of EXIF's orientations, the matrix from a step in the picture as shown to one in the picture as stored.
_ORIENTATIONS = {
    "2": (-1, 0, 0, 1),
    "3": (-1, 0, 0, -1),
    "4": (1, 0, 0, -1),
    "5": (0, 1, 1, 0),
    "6": (0, 1, -1, 0),
    "7": (0, -1, -1, 0),
    "8": (0, -1, 1, 0),
}
_PROBE_PX = 256


class Source:
    """An open raster: `file` as it is stored, and `dataset` to read from, which warps the file if it must.

    `crs` is that of the dataset and `output_crs` that of the file; both are None for a picture.
    """

    crs: CRS
    output_crs: CRS

    def __init__(self, path: str, crs: str | None, masked: bool = True) -> None:
        self.path = path
        self._asked_crs = crs
        self._masked = masked
        self._open = ExitStack()  # with `closing`: a dataset's own `with` would tie it to one thread
        self.file = self.dataset = self._open.enter_context(closing(open_file(path)))
        self._orientation: Affine | None = None
        self._has_transform = not self.file.transform.is_identity
        self.crs = self.output_crs = _parse_crs(crs) if crs else self.file.crs or self.file.gcps[1] or None
        if self._has_transform:
            self.crs = self.output_crs = self.crs or crs_beside(path)
            if self.crs:
                self._straighten()
        elif self.file.rpcs or (self.file.gcps[0] and self.crs):
            self.output_crs = self.crs if self.file.gcps[0] else _WGS84
            self._warp_to_local_grid()
        else:
            self.crs = self.output_crs = None
            self._orient()

    @property
    def size(self) -> tuple[int, int]:
        """The file's width and height, as viewers show it."""
        shown = self.file if self._orientation is None else self.dataset
        return shown.width, shown.height

    @property
    def transform(self) -> Affine:
        """From the dataset's pixels to `crs`. QGIS lays out a bare picture as stored, with y as minus the row."""
        if not self.dataset.transform.is_identity:
            return self.dataset.transform
        return Affine.scale(1, -1) @ (self._orientation or Affine.identity())

    def pixel_on_ground(self) -> Array:
        """Return the central pixel's two sides, rightwards and downwards, as metres east and north."""
        t = self.transform
        centre = t @ (self.dataset.width / 2, self.dataset.height / 2)
        return on_ground(self.crs.to_wkt(), np.array([centre]), np.array([[[t.a, t.d], [t.b, t.e]]]))[0]

    def pixel_m(self) -> list[float]:
        """Return the central pixel's width and height on the ground."""
        return np.hypot(*self.pixel_on_ground().T).tolist()

    def to_file_pixels(self, points: Array) -> Array:
        """Return (n, 2) points in the dataset's pixels as points in the file's, as viewers show it."""
        if not self.crs or self.dataset is self.file or not len(points):
            return points
        on_grid = np.column_stack(self.transform @ tuple(points.T))
        xs, ys = reproject(on_grid, self.crs.to_wkt(), self.output_crs.to_wkt(), self.centre()).T
        if self._has_transform:
            return np.column_stack(~self.file.transform @ (xs, ys))
        with self._control() as control:
            return np.column_stack(control.rowcol(xs, ys, op=np.positive)[::-1])

    def centre(self) -> tuple[float, float]:
        """Return the middle of the file, in `output_crs`."""
        if self._has_transform or not self.output_crs:
            return self.file.transform @ (self.file.width / 2, self.file.height / 2)
        with self._control() as control:
            return control.xy(self.file.height / 2, self.file.width / 2)

    def bytes_a_stripe(self) -> int:
        """Return what must be decoded to read any of a row of pixels, or 0 for a tiled file."""
        if parts := parts_of(self.path):
            with suppress(RasterError), closing(open_file(parts[0])) as part:  # a read will name the damage
                return _bytes_a_stripe(part) * min(2, len(parts))  # a window can lie across two of them
        return _bytes_a_stripe(self.file)

    def local_files(self) -> list[str]:
        """Return the raster's files, less the sidecar in which QGIS notes statistics whenever it pleases."""
        if is_remote(self.path):
            return []  # GDAL would ask the server for every sidecar that it knows of
        return [name for name in (self.path, *self.file.files) if not name.endswith(".aux.xml")]

    def reopened(self) -> "Source":
        return Source(self.path, self._asked_crs, self._masked)

    def close(self) -> None:
        self._open.close()

    def _orient(self) -> None:
        """Turn a camera's picture as its EXIF says. `_orientation` leads from those pixels back to the stored ones."""
        tag = self.file.tags().get("EXIF_Orientation") if self.file.driver == "JPEG" else None
        if tag in _ORIENTATIONS:
            a, b, d, e = _ORIENTATIONS[tag]
            self._orientation = Affine(a, b, self.file.width * (a + b < 0), d, e, self.file.height * (d + e < 0))
            self.dataset = self._open.enter_context(closing(rasterio.open(self.path, APPLY_ORIENTATION="YES")))

    def _straighten(self) -> None:
        right, down = sides = self.pixel_on_ground()
        if not np.isfinite(sides).all() or not np.linalg.det(sides):
            raise RasterError(f"The coordinates of {self.path} lie outside its CRS. Name the right one with --crs.")
        t = self.file.transform
        is_sheared = abs(right @ down) > _MAX_SHEAR * np.hypot(*right) * np.hypot(*down)
        if is_sheared and is_on_earth(self.crs.to_wkt()):
            self._warp_to_local_grid()
        elif np.linalg.det(sides) > 0:
            upright = t @ Affine.translation(0, self.file.height) @ Affine.scale(1, -1)
            self._warp(self.crs, upright, self.file.width, self.file.height, Resampling.nearest)

    def _warp_to_local_grid(self) -> None:
        try:
            lon, lat = reproject(np.array([self.centre()]), self.output_crs.to_wkt(), _WGS84.to_wkt())[0].tolist()
            local = CRS.from_dict(proj="tmerc", lat_0=lat, lon_0=lon, datum="WGS84")
            has_palette = ColorInterp.palette in self.file.colorinterp
            self._warp(local, None, None, None, Resampling.nearest if has_palette else Resampling.cubic)
        except Exception as error:  # rasterio gives GDAL's own failures no public class
            raise RasterError(
                f"{self.path} cannot be placed on the ground ({error}). Georeference it again, or name its --crs."
            ) from error

    def _warp(self, crs: CRS, grid: Affine | None, width: int | None, height: int | None, how: Resampling) -> None:
        layout = {"transform": grid, "width": width, "height": height}
        file = self.file if self._masked else self._without_alpha()
        # Left to guess the scale, GDAL takes a turned block for a reduction, and blurs it at four times the cost.
        settings = {"XSCALE": 1, "YSCALE": 1, **self._rpc_height()}
        with exact_reading():
            warped = WarpedVRT(file, self.output_crs, crs, resampling=how, **layout, **settings)
        self.dataset = self._open.enter_context(closing(warped))
        self.crs = crs

    def _without_alpha(self) -> rasterio.DatasetReader:
        """Return the file with no band tagged as alpha, which a warp would obey."""
        name = self._open.enter_context(closing(rasterio.MemoryFile(ext="vrt"))).name
        rasterio.shutil.copy(self.file, name, driver="VRT")
        with rasterio.open(name, "r+") as copy:
            copy.colorinterp = [*self.file.colorinterp[:-1], ColorInterp.undefined]
        return self._open.enter_context(closing(rasterio.open(name)))

    def _control(self) -> GCPTransformer | RPCTransformer:
        if self.file.gcps[0]:
            return GCPTransformer(self.file.gcps[0])
        return RPCTransformer(self.file.rpcs, **self._rpc_height())

    def _rpc_height(self) -> dict[str, float]:
        """Without terrain, RPCs are read at the scene's own mean height, which is also where QGIS draws it."""
        return {"RPC_HEIGHT": self.file.rpcs.height_off} if self.file.rpcs else {}


def _bytes_a_stripe(file: rasterio.DatasetReader) -> int:
    is_striped = file.block_shapes[0][1] == file.width
    return file.width * file.count * np.dtype(file.dtypes[0]).itemsize if is_striped else 0


def crs_beside(path: str) -> CRS | None:
    """ArcGIS and others keep a world file's CRS in a .prj, which GDAL does not look for."""
    if not (prj := Path(path).with_suffix(".prj")).is_file():
        return None
    try:
        return CRS.from_wkt(prj.read_text("utf-8-sig"), morph_from_esri_dialect=True)
    except ValueError as error:
        raise RasterError(f"{prj} does not hold a CRS. Name the raster's with --crs.") from error


def _parse_crs(text: str) -> CRS:
    try:
        return CRS.from_user_input(int(text) if text.isdecimal() else text)
    except (CRSError, ValueError) as error:
        raise AqeError(f"{text!r} is not a CRS. Give one such as EPSG:32631.") from error


@contextmanager
def naming_the_damage(source: Source, window: Window) -> Iterator[None]:
    """Read within this block. It raises `RasterError` if that fails within a window of the source's dataset."""
    try:
        with exact_reading():
            yield
    except RasterioIOError as error:
        with exact_reading(), closing(source.reopened()) as fresh:  # a VRT reports a missing part only once
            broken = next((part for part in subdivide(window, _PROBE_PX, _PROBE_PX) if _fails(fresh, part)), window)
        centre = np.array([[broken.col_off + broken.width / 2, broken.row_off + broken.height / 2]])
        column, row = source.to_file_pixels(centre)[0]
        cause = gdal_cause(error.__cause__ or error, source.path)
        raise RasterError(
            f"{source.path} is damaged or incomplete near column {column:.0f}, row {row:.0f} ({cause}). "
            "Fetch it again, with any files that it refers to."
        ) from None


def _fails(source: Source, window: Window) -> bool:
    try:
        source.dataset.read(window=window, indexes=1)
    except RasterioIOError:
        return True
    return False
