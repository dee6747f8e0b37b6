"""The part of a scene that the user asked to have searched."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyogrio
import pyproj
import shapely
from shapely.affinity import translate

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_geographic, is_on_earth, reproject
from aqe_engine.imagery.scene import Scene
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named

_LONLAT = "EPSG:4326"
_SLIVER_PX = 0.1
_FARTHEST = 1e10  # in any CRS's unit
_PIECES_AN_OUTLINE = 256  # a long straight edge bends in another CRS
_STRAIGHT_DEG = 0.001
_STRAIGHT_UNITS = 100  # and one this short does not


class Area:
    """The polygons of a vector file, read once for any number of scenes."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._polygons, self._crs = _read_polygons(self._path)

    def on_grid(self, scene: Scene) -> shapely.Geometry:
        """Return the part of a scene that lies in the area, in the scene's pixels."""
        whole = scene.outline
        polygons = self._polygons
        crs = self._crs
        if crs and not (scene.crs and is_on_earth(scene.crs)):
            raise RasterError(f"{scene.name} has no CRS, so the area in {self._path} cannot be placed on it.")
        if crs and scene.crs and crs != scene.crs:
            polygons = self._near(_footprint(scene, scene.crs))
            crs = _LONLAT
        placed = to_grid(_in_pieces(polygons, crs or scene.output_crs), crs, scene)
        near = placed[shapely.intersects(shapely.envelope(placed), whole)]
        area = _polygonal(whole & shapely.union_all(_valid(near)), _SLIVER_PX)
        shapely.prepare(area)
        return area

    def missed(self) -> AqeError:
        """Return the error for an area that touches none of the imagery."""
        guess = "" if self._crs else f" {self._path} has no CRS, so it was taken to be in the raster's."
        return AqeError(f"The area does not touch the imagery.{guess}")

    def _near(self, footprint: shapely.Geometry) -> Array:
        """Return, in degrees, the parts within a footprint: most projections have no place for the world's far side."""
        turns = np.array([translate(footprint, turn) for turn in (-360, 0, 360)])
        turn, polygon = self._in_degrees.query(turns)
        parts = _valid(self._in_degrees.geometries[polygon]) & turns[turn]
        return np.array([_polygonal(part) for part in parts[shapely.area(parts) > 0]], object)

    @cached_property
    def _in_degrees(self) -> shapely.STRtree:
        unbroken = pyproj.Transformer.from_crs(self._crs, _LONLAT, always_xy=True, force_over=True).transform
        polygons = shapely.transform(_in_pieces(self._polygons, self._crs), unbroken, interleaved=False)
        return shapely.STRtree(polygons[np.isfinite(shapely.bounds(polygons)).all(1)])


def _polygonal(geometry: shapely.Geometry, least_area: float = 0) -> shapely.Geometry:
    """Return a geometry without the lines, points and slivers that an overlay leaves where two shapes only touch."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    polygons = parts[shapely.area(parts) > least_area]
    return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons.tolist())


def to_grid(geometries: Array, crs: str | None, scene: Scene) -> Array:
    """Return shapely geometries in the scene's pixels. Without a `crs` they are taken to be in the raster's own."""
    crs = crs or scene.output_crs

    def move(points: Array) -> Array:
        if crs and scene.crs:
            points = reproject(points, crs, scene.crs, scene.transform @ (scene.width / 2, scene.height / 2))
        return np.column_stack(~scene.transform @ tuple(points.T))

    return shapely.transform(geometries, move)


def _footprint(scene: Scene, crs: str) -> shapely.Geometry:
    """Return a generous box of longitude and latitude round a scene."""
    outline = np.column_stack(scene.transform @ tuple(shapely.get_coordinates(_in_pieces(scene.outline, None)).T))
    points = reproject(outline, crs, _LONLAT, tuple(reproject(outline[0], crs, _LONLAT)))
    bounds = shapely.multipoints(points).envelope
    return bounds.buffer(bounds.length / 100, join_style="mitre") & shapely.box(-720, -90, 720, 90)


def _in_pieces(polygons: Array, crs: str | None) -> Array:
    shortest = _STRAIGHT_DEG if crs and is_geographic(crs) else _STRAIGHT_UNITS
    return shapely.segmentize(polygons, np.maximum(shapely.length(polygons) / _PIECES_AN_OUTLINE, shortest))


def _valid(polygons: Array) -> Array:
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)


def _read_polygons(path: Path) -> tuple[Array, str | None]:
    """Return a file's polygons, and their CRS if it is one on the Earth."""
    if not path.exists():
        raise AqeError(f"There is no file {path}.")
    try:
        with plainly_named(path) as source:
            listed = pyogrio.list_layers(source)
            read = {name: _read_layer(source, name) for name, kind in listed if kind and "Point" not in kind}
    except GDAL_FAILURES as error:
        remedy = "Unzip it" if path.suffix.lower() == ".zip" else "Save the area as a GeoPackage or GeoJSON"
        raise AqeError(f"{path} cannot be read as a vector file ({str(error).split('.;')[0]}). {remedy}.") from error
    layers = {name: (polygons, crs) for name, (polygons, crs) in read.items() if len(polygons)}
    if not layers:
        raise AqeError(f"{path} holds no polygon to search in.")
    if len(layers) > 1 and path.suffix.lower() not in (".kml", ".kmz"):  # whose layers are only folders
        raise AqeError(f"{path} has {len(layers)} layers of polygons: {', '.join(layers)}. Save one of them apart.")
    parts, (crs, *_) = zip(*layers.values(), strict=True)
    polygons = np.concatenate(parts)
    if not np.abs(shapely.get_coordinates(polygons)).max() < _FARTHEST:
        raise AqeError(f"{path} has a corner far beyond any map. Correct or remove that polygon.")
    # A GeoPackage cannot leave its CRS out, and names one of its stand-ins "Undefined geographic SRS".
    if not crs or not is_on_earth(crs) or "undefined" in pyproj.CRS(crs).name.lower():
        return polygons, None
    if is_geographic(crs) and np.abs(shapely.total_bounds(polygons)).max() > 720:
        raise AqeError(f"{path} should hold longitudes and latitudes, but does not. Save it again with its true CRS.")
    return polygons, crs


def _read_layer(path: Path, name: str) -> tuple[Array, str | None]:
    meta, _, wkb, _ = pyogrio.raw.read(path, layer=name, columns=[], force_2d=True)
    shapes = shapely.from_wkb(wkb, on_invalid="fix")
    return shapes[(shapely.get_dimensions(shapes) == 2) & (shapely.length(shapes) > 0)], meta["crs"]
