"""Reviews with known boxes on a blank raster of 400 m, with places given in metres east and south of its corner."""

import json
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pyogrio
import shapely

from support.command import succeeds
from support.rasters import HALF_METRE, UTM, Ground

CAR = "small-vehicle"
SIDE_M = 400


def area(west, north, east, south):
    return shapely.box(HALF_METRE.c + west, HALF_METRE.f - south, HALF_METRE.c + east, HALF_METRE.f - north)


def zones(**bounds):
    return geopandas.GeoDataFrame({"name": list(bounds)}, geometry=[area(*each) for each in bounds.values()], crs=UTM)


class CarPark:
    """A review in which the model searched everywhere and has found nothing yet."""

    def __init__(self, folder, name="review", *options):
        self.raster = Ground(np.full((1, 800, 800), 99, np.uint8)).write(folder / f"{name}.tif")
        self.path = folder / f"{name}.gpkg"
        succeeds("new", self.raster, "-o", self.path, "--gsd", 0.5, *options)
        self.execute("DELETE FROM unsearched")
        self.execute("UPDATE runs SET area_wkt = NULL")

    def add(self, places, status="unreviewed", confidence=0.9, name=CAR, layer="detections"):
        boxes = [area(x - 2, y - 1, x + 2, y + 1) for x, y in places]
        self.append(layer, boxes, status=status, confidence=confidence, score=0.5, run=1, **{"class": name})

    def check(self, ground, classes=(CAR,)):
        self.append("checked_areas", [ground], classes=json.dumps(classes), run=1)

    def leave_out(self, ground, reason="outside the area"):
        self.append("unsearched", [shapely.MultiPolygon([ground])], reason=reason, run=1)

    def forget_ground(self):
        """Make its runs like those of a review that was upgraded to format 3."""
        self.execute("UPDATE runs SET outline_wkt = NULL, area_wkt = NULL")

    def append(self, layer, shapes, **fields):
        table = geopandas.GeoDataFrame(fields, range(len(shapes)), geometry=shapes, crs=UTM)
        pyogrio.write_dataframe(table, self.path, layer, append=True, layer_options={"GEOMETRY_NAME": "geom"})

    def execute(self, sql, *values):
        with closing(sqlite3.connect(self.path)) as database, database:
            # The spatial index's triggers must compile, even for a change that leaves geometries alone.
            for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
                database.create_function(name, 1, lambda _: None)
            database.execute(sql, values)
