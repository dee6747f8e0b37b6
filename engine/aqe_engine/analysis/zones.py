"""The polygons that boxes are counted in."""

import os
from pathlib import Path

import geopandas
import numpy as np
import pandas
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_geographic, is_on_earth, reproject
from aqe_engine.geometry.polygons import (
    LONLAT,
    check_coordinates,
    clip,
    densified,
    in_degrees,
    known_crs,
    polygonal,
    read_polygon_layers,
    surroundings,
)
from aqe_engine.reporting import Reporter

type ZoneSource = str | os.PathLike[str] | geopandas.GeoDataFrame

_NEARBY_DEG = 1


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
    check_coordinates(shapes, crs, title)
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

    whole = polygonal(in_degrees(shapes, own_crs))
    nearby = clip(whole, surroundings(near, crs, _NEARBY_DEG))
    placed = shapely.transform(densified(nearby, LONLAT), lambda xy: reproject(xy, LONLAT, crs, tuple(near[0])))
    return polygonal(placed), _equal_area(nearby) / _equal_area(whole)


def _read_file(path: Path) -> geopandas.GeoDataFrame:
    layers = read_polygon_layers(path, with_fields=True)
    tables = [geopandas.GeoDataFrame(fields, geometry=shapes, crs=crs) for shapes, fields, crs in layers]
    return pandas.concat(tables, ignore_index=True)


def _names(features: geopandas.GeoDataFrame, field: str | None, title: str) -> list[str]:
    fields = [name for name in features.columns if name != features.geometry.name]
    spellings = {str(name).casefold(): name for name in fields}
    column = field if field in fields else spellings.get((field or "name").casefold())
    if field and column is None:
        raise AqeError(f"{title} has no field {field}. It has: {', '.join(map(str, fields)) or 'none'}.")
    values = [None] * len(features) if column is None else features[column].convert_dtypes()
    return [str(number if pandas.isna(value) or value == "" else value) for number, value in enumerate(values, 1)]


def _equal_area(lonlat: Array) -> Array:
    return shapely.area(shapely.transform(lonlat, lambda x, y: (x, np.sin(np.radians(y))), interleaved=False))
