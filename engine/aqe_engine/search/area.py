"""The part of a scene that the user asked to have searched."""

from pathlib import Path

import numpy as np
import shapely

from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import transformer
from aqe_engine.imagery.scene import Scene


def area_on_grid(path: str | None, scene: Scene) -> shapely.Geometry:
    """Return the polygons of a vector file, or without one the whole scene, in the scene's pixels."""
    area = shapely.box(0, 0, scene.width, scene.height)
    if path is not None:
        polygons, crs = _read_polygons(path)
        if crs and not scene.crs:
            raise AqeError(f"{scene.name} has no CRS, so the area in {path} cannot be placed on it.")
        area = area.intersection(shapely.union_all(shapely.make_valid(to_grid(polygons, crs, scene))))
    shapely.prepare(area)
    return area


def to_grid(geometries: Array, crs: str | None, scene: Scene) -> Array:
    """Return shapely geometries in the scene's pixels. Without a `crs` they are taken to be in the raster's own."""
    crs = crs or scene.output_crs

    def move(points: Array) -> Array:
        x, y = points.T
        if crs and scene.crs and crs != scene.crs:
            x, y = transformer(crs, scene.crs).transform(x, y)
        return np.column_stack(~scene.transform @ (x, y))

    return shapely.transform(geometries, move)


def _read_polygons(path: str) -> tuple[Array, str | None]:
    import pyogrio

    if not Path(path).exists():
        raise AqeError(f"There is no file {path}.")
    try:
        meta, _, wkb, _ = pyogrio.raw.read(path, layer=0, columns=[], force_2d=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise AqeError(f"{path} cannot be read as a vector file: {error}") from error
    shapes = shapely.from_wkb(wkb if wkb is not None else [])
    polygons = shapes[shapely.area(shapely.convex_hull(shapes)) > 0]
    polygons = polygons[shapely.get_dimensions(polygons) == 2]
    if not len(polygons):
        raise AqeError(f"{path} holds no polygon to search in.")
    # A long straight edge bends in another CRS.
    return shapely.segmentize(polygons, shapely.length(polygons) / 64), meta["crs"]
