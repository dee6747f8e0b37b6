"""Reviews for tests, as the plugin would leave them, with boxes given in the raster's pixels."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import shapely

from aqe_engine.geometry.boxes import corners
from aqe_engine.imagery.scene import Scene
from aqe_engine.store.features import on_map
from aqe_engine.store.reader import read_runs
from support.command import succeeds


class Reviewing:
    """An empty review of a raster. Positions are on the grid that its run was read on."""

    def __init__(self, raster, *options):
        self.path = raster.with_name(f"{raster.stem}-review.gpkg")
        succeeds("new", raster, "-o", self.path, *options)
        run = read_runs(self.path)[1]
        self.scene = Scene(run.source, run.view)
        self.scene.close()

    def box(self, box, name, status, run=1, heading_deg=None):
        """Add a detection, and return its fid."""
        self._append(
            "detections", polygon(box), {"class": name, "status": status, "run": run, "heading_deg": heading_deg}
        )
        return pyogrio.read_info(self.path, "detections")["features"]

    def original(self, box, name, fid):
        self._append("originals", polygon(box), {"class": name, "detection": fid, "run": 1})

    def check(self, bounds, classes=None):
        self._append("checked_areas", shapely.box(*bounds), {"classes": classes and json.dumps(classes), "run": 1})

    def pretend_searched(self, but=None):
        """Make it the review of a run that found nothing, and whose area left out the bounds `but`."""
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute("DELETE FROM unsearched")
        if but:
            outside = shapely.MultiPolygon([shapely.box(*but)])
            self._append("unsearched", outside, {"reason": "outside the area", "run": 1})

    def _append(self, layer, shape, fields):
        crs = self.scene.output_crs
        fields = {name: value for name, value in fields.items() if value is not None}
        columns = [np.array([value], object if isinstance(value, str) else "i4") for value in fields.values()]
        geometry = shapely.to_wkb([on_map(shape, self.scene, crs)])
        pyogrio.raw.write(
            self.path, geometry, columns, list(fields), layer=layer, geometry_type=shape.geom_type, crs=crs, append=True
        )


def polygon(box):
    return shapely.Polygon(corners(np.array(box, float)))


def boxes_on_scene(samples):
    """Return each box of the samples as its class and its polygon on the scene's grid, from left to right."""
    found = [
        (str(name), polygon(np.add(box, (*sample.window[:2], 0, 0, 0))))
        for sample in samples
        for name, box in zip(sample.names, sample.boxes, strict=True)
    ]
    return sorted(found, key=lambda item: item[1].centroid.x)


def assert_boxes(found, expected, tolerance_px=0.01):
    """Compare what `boxes_on_scene` returns with pairs of a class and a box."""
    assert [name for name, _ in found] == [name for name, _ in expected]
    for (_, shape), (_, box) in zip(found, expected, strict=True):
        assert shape.hausdorff_distance(polygon(box)) < tolerance_px


def checked_at(samples, x, y):
    """Return the classes for which a point of the scene is background, unless a box lies there."""
    return {
        name
        for sample in samples
        for area, classes in sample.checked
        for name in classes
        if shapely.contains_xy(area, x - sample.window[0], y - sample.window[1])
    }
