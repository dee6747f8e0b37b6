"""The polygons that boxes are counted in."""

import os
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pyogrio
import pyproj
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_geographic, is_on_earth, reproject
from aqe_engine.reporting import Reporter
from aqe_engine.store.census import known_crs
from aqe_engine.vector_files import GDAL_FAILURES, plainly_named

type ZoneSource = str | os.PathLike[str] | geopandas.GeoDataFrame

_LONLAT = "EPSG:4326"
_FARTHEST = 1e10  # in any CRS's unit
_NEARBY_DEG = 1
_PIECES_AN_OUTLINE = 256  # a long straight edge bends in another CRS
_STRAIGHT_DEG = 0.002  # and one this short does not
_STRAIGHT_UNITS = 200


def read_zones(source: ZoneSource, field: str | None, report: Reporter) -> geopandas.GeoDataFrame:
    """Return `zone`, a name, and a valid geometry for each polygon. One without a name goes by its place, from 1."""
    if isinstance(source, geopandas.GeoDataFrame):
        title = "The table of zones"
        features = source.reset_index(drop=True)
    elif isinstance(source, str | os.PathLike):
        title = str(source)
        features = _read_file(Path(source))
    else:
        raise AqeError("The zones must be the path of a vector file, or a GeoDataFrame.")
    crs = known_crs(features.crs and features.crs.to_wkt())
    shapes = shapely.force_2d(features.geometry.to_numpy())
    reach = np.abs(shapely.get_coordinates(shapes)).max(initial=0)
    if not reach < _FARTHEST:
        raise AqeError(f"{title} has a corner far beyond any map. Correct or remove that polygon.")
    if crs and is_geographic(crs) and reach > 720:
        raise AqeError(f"{title} should hold longitudes and latitudes, but does not. Save it again with its true CRS.")
    zones = geopandas.GeoDataFrame({"zone": _names(features, field, title)}, geometry=polygonal(shapes), crs=crs)
    has_area = shapely.area(zones.geometry.to_numpy()) > 0
    if not has_area.any():
        raise AqeError(f"{title} holds no polygon to count in.")
    if not has_area.all():
        report.warning(f"{title}: left out, as they are not polygons: {', '.join(zones['zone'][~has_area][:10])}.")
    return zones[has_area].reset_index(drop=True)


def place_zones(zones: geopandas.GeoDataFrame, crs: str | None, near: Array) -> tuple[Array, Array]:
    """Return the zones in a review's CRS, and the share of each that is there. `near` holds points of the review.

    What lies far from those is cut off, since most projections have no place for the world's far side. Zones without
    a CRS are taken to be in the review's.
    """
    shapes = zones.geometry.to_numpy()
    if zones.crs is None or (crs and zones.crs == crs and not is_geographic(crs)):
        return shapes, np.ones(len(shapes))
    own_crs = zones.crs.to_wkt()
    if not (crs and is_on_earth(crs) and is_on_earth(own_crs)):
        raise AqeError("The zones cannot be placed on the imagery: only one of the two is georeferenced.")
    if not len(near):
        return np.full(len(shapes), shapely.Polygon()), np.zeros(len(shapes))

    unbroken = pyproj.Transformer.from_crs(own_crs, _LONLAT, always_xy=True, force_over=True).transform
    in_degrees = polygonal(shapely.transform(_in_pieces(shapes, own_crs), unbroken, interleaved=False))
    nearby = in_degrees.copy()
    window = _window(near, crs)
    is_cut = ~shapely.contains(window, in_degrees)
    nearby[is_cut] = polygonal(in_degrees[is_cut] & window)
    placed = shapely.transform(_in_pieces(nearby, _LONLAT), lambda xy: reproject(xy, _LONLAT, crs, tuple(near[0])))
    return polygonal(placed), _equal_area(nearby) / _equal_area(in_degrees)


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


def _read_file(path: Path) -> geopandas.GeoDataFrame:
    if not path.exists():
        raise AqeError(f"There is no file {path}.")
    try:
        with plainly_named(path) as source:
            names = [name for name, kind in pyogrio.list_layers(source) if kind]
            layers = {name: pyogrio.read_dataframe(source, layer=name, on_invalid="fix") for name in names}
    except (*GDAL_FAILURES, UnicodeDecodeError) as error:
        cause = str(error).split(".;")[0]
        raise AqeError(f"{path} cannot be read as a vector file ({cause}). Save the zones as a GeoPackage.") from error
    layers = {name: each for name, each in layers.items() if (shapely.get_dimensions(each.geometry) == 2).any()}
    if not layers:
        raise AqeError(f"{path} holds no polygon to count in.")
    if len(layers) > 1 and path.suffix.lower() not in (".kml", ".kmz"):  # whose layers are only folders
        raise AqeError(f"{path} has {len(layers)} layers of polygons: {', '.join(layers)}. Save one of them apart.")
    return pandas.concat(layers.values(), ignore_index=True)


def _names(features: geopandas.GeoDataFrame, field: str | None, title: str) -> list[str]:
    fields = [name for name in features.columns if name != features.geometry.name]
    spellings = {str(name).casefold(): name for name in fields}
    column = field if field in fields else spellings.get((field or "name").casefold())
    if field and column is None:
        raise AqeError(f"{title} has no field {field}. It has: {', '.join(map(str, fields)) or 'none'}.")
    values = [None] * len(features) if column is None else features[column].convert_dtypes()
    return [str(number if pandas.isna(value) or value == "" else value) for number, value in enumerate(values, 1)]


def _window(points: Array, crs: str) -> shapely.Geometry:
    """Return a generous box of longitude and latitude round some points, and the same a turn to either side."""
    degrees = reproject(points, crs, _LONLAT, tuple(reproject(points[0], crs, _LONLAT)))
    west, south = degrees.min(0) - _NEARBY_DEG
    east, north = degrees.max(0) + _NEARBY_DEG
    turns = np.array([-360, 0, 360])
    window = shapely.union_all(shapely.box(west + turns, max(south, -90), east + turns, min(north, 90)))
    shapely.prepare(window)
    return window


def _in_pieces(polygons: Array, crs: str) -> Array:
    shortest = _STRAIGHT_DEG if is_geographic(crs) else _STRAIGHT_UNITS
    return shapely.segmentize(polygons, np.maximum(shapely.length(polygons) / _PIECES_AN_OUTLINE, shortest))


def _equal_area(in_degrees: Array) -> Array:
    return shapely.area(shapely.transform(in_degrees, lambda x, y: (x, np.sin(np.radians(y))), interleaved=False))
