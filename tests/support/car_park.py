"""A made-up car park on any date, and a review of it whose boxes are given, so that no test depends on a model."""

import sqlite3
from contextlib import closing

import cv2
import geopandas
import numpy as np
import shapely
from affine import Affine

from aqe_engine.geometry.boxes import corners
from support.command import succeeds
from support.rasters import UTM, Ground

SIDE_PX = 400
GRID = Affine(0.25, 0, 593_000, 0, -0.25, 5_747_000)
CARS = [(50 + 25 * column, 80 + 80 * row, 18, 8, 1.3) for row in range(4) for column in range(12)]
"""Boxes in pixels."""


def scene(cars, shift_px=(0, 0), seed=0):
    """Return the ground with these cars on it, all of it lying `shift_px` from where it should."""
    ground = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, 150, (SIDE_PX, SIDE_PX)), (0, 0), 2) + 100
    ground = ground.clip(20, 180).astype(np.uint8)
    for x, y, length, width, theta in cars:
        for size, grey in (((length, width), 235), ((length / 3, width - 2), 30)):
            cv2.fillPoly(ground, [(corners(np.array([x, y, *size, theta])) - 0.5).round().astype(np.int32)], grey)
    moved = cv2.warpAffine(ground, np.column_stack([np.eye(2), shift_px]), ground.shape, borderMode=cv2.BORDER_REFLECT)
    return Ground(np.stack([moved] * 3), GRID)


def on_map(boxes, shift_px=(0, 0)):
    points = corners(np.array(boxes, float).reshape(-1, 5)) + shift_px
    return shapely.polygons(np.stack(GRID @ (points[..., 0], points[..., 1]), -1))


def review(path, cars, boxes=None, *, shift_px=(0, 0), ground=None, options=(), **fields):
    """Write the raster, and the review of a search that found `boxes`; by default, the very cars."""
    raster = (ground or scene(cars, shift_px)).write(path.with_suffix(".tif"))
    succeeds("new", raster, "-o", path, *options)
    execute(path, "DELETE FROM unsearched")
    add_boxes(path, on_map(cars if boxes is None else boxes, shift_px), **fields)
    return path


def add_boxes(path, shapes, layer="detections", **fields):
    measures = {"length_m": 4.5, "width_m": 2.0, "azimuth_deg": 165.5}
    usual = {"class": "small-vehicle", "score": 0.8, "confidence": 0.99, "status": "unreviewed", "run": 1}
    append(path, layer, shapes, usual | measures | fields)


def append(path, layer, shapes, fields):
    rows = geopandas.GeoDataFrame(fields, range(len(shapes)), geometry=list(shapes), crs=UTM)
    crs = geopandas.read_file(path, layer=layer, rows=0).crs
    if len(rows):
        (rows.to_crs(crs) if crs else rows).to_file(path, layer=layer, mode="a")


def execute(path, sql, *values):
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, lambda _: 1 / 0)  # triggers name these, and call them for new shapes
        database.execute(sql, values)
