"""The part of a scene that the user asked to have searched."""

from pathlib import Path

import numpy as np
import pyogrio
import pyproj
import shapely
from shapely.affinity import translate

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_on_earth, reproject
from aqe_engine.imagery.scene import Scene

_LONLAT = "EPSG:4326"
_PIECES_AN_OUTLINE = 256  # a long straight edge bends in another CRS


def area_on_grid(path: str | None, scene: Scene) -> shapely.Geometry:
    """Return the polygons of a vector file, or without one the whole scene, in the scene's pixels."""
    area = shapely.box(0, 0, scene.width, scene.height)
    if path is not None:
        polygons, crs = _read_polygons(Path(path))
        if crs and not (scene.crs and is_on_earth(scene.crs)):
            raise RasterError(f"{scene.name} has no CRS, so the area in {path} cannot be placed on it.")
        if crs and crs != scene.crs and scene.crs:
            polygons, crs = _near(polygons, crs, _footprint(area, scene, scene.crs)), _LONLAT
        area = area.intersection(shapely.union_all(_valid(to_grid(_in_pieces(polygons), crs, scene))))
    shapely.prepare(area)
    return area


def to_grid(geometries: Array, crs: str | None, scene: Scene) -> Array:
    """Return shapely geometries in the scene's pixels. Without a `crs` they are taken to be in the raster's own."""
    crs = crs or scene.output_crs

    def move(points: Array) -> Array:
        if crs and scene.crs:
            points = reproject(points, crs, scene.crs, scene.transform @ (scene.width / 2, scene.height / 2))
        return np.column_stack(~scene.transform @ tuple(points.T))

    return shapely.transform(geometries, move)


def _footprint(grid: shapely.Geometry, scene: Scene, crs: str) -> shapely.Geometry:
    """Return a generous box of longitude and latitude round a scene."""
    outline = np.column_stack(scene.transform @ tuple(shapely.get_coordinates(_in_pieces(grid)).T))
    points = reproject(outline, crs, _LONLAT, tuple(reproject(outline[0], crs, _LONLAT)))
    bounds = shapely.multipoints(points).envelope
    return bounds.buffer(bounds.length / 100, join_style="mitre") & shapely.box(-720, -90, 720, 90)


def _near(polygons: Array, crs: str, footprint: shapely.Geometry) -> Array:
    """Return, in degrees, the parts within a footprint: the far side of the world has no place in most projections."""
    unbroken = pyproj.Transformer.from_crs(crs, _LONLAT, always_xy=True, force_over=True).transform
    in_degrees = shapely.transform(_in_pieces(polygons), unbroken, interleaved=False)
    in_degrees = _valid(in_degrees[np.isfinite(shapely.bounds(in_degrees)).all(1)])
    parts = np.concatenate([in_degrees & translate(footprint, turn) for turn in (-360, 0, 360)])
    return parts[shapely.area(parts) > 0]


def _in_pieces(polygons: Array) -> Array:
    return shapely.segmentize(polygons, shapely.length(polygons) / _PIECES_AN_OUTLINE)


def _valid(polygons: Array) -> Array:
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)


def _read_polygons(path: Path) -> tuple[Array, str | None]:
    """Return a file's polygons, and their CRS if it is one on the Earth."""
    if not path.exists():
        raise AqeError(f"There is no file {path}.")
    try:
        layers = [name for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
        if len(layers) != 1:
            raise AqeError(f"{path} has {len(layers)} layers of shapes. Save the area to a file of its own.")
        meta, _, wkb, _ = pyogrio.raw.read(path, layer=layers[0], columns=[], force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise AqeError(f"{path} cannot be read as a vector file: {error}") from error
    shapes = shapely.from_wkb(wkb, on_invalid="fix")
    polygons = shapes[(shapely.get_dimensions(shapes) == 2) & (shapely.length(shapes) > 0)]
    if not len(polygons):
        raise AqeError(f"{path} holds no polygon to search in.")
    # A GeoPackage cannot leave its CRS out, and names one of its stand-ins "Undefined geographic SRS".
    crs = meta["crs"]
    return polygons, crs if crs and is_on_earth(crs) and "undefined" not in pyproj.CRS(crs).name.lower() else None
