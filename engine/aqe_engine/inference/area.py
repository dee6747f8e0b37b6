"""The part of a scene that the user asked to have searched."""

from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from aqe_engine.errors import AqeError, RasterError
from aqe_engine.geometry.boxes import Array
from aqe_engine.geometry.ground import is_on_earth, reproject
from aqe_engine.geometry.polygons import (
    LONLAT,
    check_coordinates,
    clip,
    densified,
    in_degrees,
    is_polygon,
    polygonal,
    read_polygon_layers,
    surroundings,
)
from aqe_engine.imagery.scene import Scene

_SLIVER_PX = 0.1


class Area:
    """The polygons of a vector file, read once for any number of scenes."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        layers = read_polygon_layers(self._path, with_fields=False)
        shapes = np.concatenate([layer.shapes for layer in layers])
        crs = layers[0].crs
        self._polygons = shapes[is_polygon(shapes)]
        self._crs = crs if crs and is_on_earth(crs) else None
        check_coordinates(self._polygons, self._crs, str(self._path))

    def on_grid(self, scene: Scene) -> shapely.Geometry:
        """Return the part of a scene that lies in the area, in the scene's pixels."""
        whole = scene.outline
        polygons = self._polygons
        crs = self._crs
        if crs and not (scene.crs and is_on_earth(scene.crs)):
            raise RasterError(f"{scene.name} has no CRS, so the area in {self._path} cannot be placed on it.")
        if crs and scene.crs and crs != scene.crs:
            polygons = self._near(scene, scene.crs)
            crs = LONLAT
        placed = to_grid(densified(polygons, crs or scene.output_crs), crs, scene)
        near = placed[shapely.intersects(shapely.envelope(placed), whole)]
        area = _without_slivers(whole & shapely.union_all(polygonal(near)))
        shapely.prepare(area)
        return area

    def missed(self) -> AqeError:
        """Return the error for an area that touches none of the imagery."""
        guess = "" if self._crs else f" {self._path} has no CRS, so it was taken to be in the raster's."
        return AqeError(f"The area does not touch the imagery.{guess}")

    def _near(self, scene: Scene, crs: str) -> Array:
        """Return, in degrees, the parts of the area that lie round a scene."""
        outline = shapely.get_coordinates(densified(scene.outline, None))
        window = surroundings(np.column_stack(scene.transform @ tuple(outline.T)), crs)
        _, near = self._in_degrees.query(shapely.get_parts(window))
        return clip(polygonal(self._in_degrees.geometries[np.unique(near)]), window)

    @cached_property
    def _in_degrees(self) -> shapely.STRtree:
        polygons = in_degrees(self._polygons, str(self._crs))
        return shapely.STRtree(polygons[np.isfinite(shapely.bounds(polygons)).all(1)])


def _without_slivers(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return a geometry without the lines, points and slivers that an overlay leaves where two shapes only touch."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    polygons = parts[shapely.area(parts) > _SLIVER_PX]
    return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons.tolist())


def to_grid(geometries: Array, crs: str | None, scene: Scene) -> Array:
    """Return shapely geometries in the scene's pixels. Without a `crs` they are taken to be in the raster's own."""
    crs = crs or scene.output_crs

    def move(points: Array) -> Array:
        if crs and scene.crs:
            points = reproject(points, crs, scene.crs, scene.transform @ (scene.width / 2, scene.height / 2))
        return np.column_stack(~scene.transform @ tuple(points.T))

    return shapely.transform(geometries, move)
