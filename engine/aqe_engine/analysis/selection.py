"""Those of a review's boxes that an export asks for, in the shape that it asks for."""

from collections import Counter
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pyproj
import shapely

from aqe_contract.classes import class_key
from aqe_contract.schema import UNREVIEWED
from aqe_engine.analysis.points import Points
from aqe_engine.analysis.zones import place_zones, read_zones
from aqe_engine.errors import AqeError
from aqe_engine.export_choices import ExportChoices
from aqe_engine.geometry.ground import is_on_earth, reproject
from aqe_engine.reporting import Reporter
from aqe_engine.store.census import read_standing_boxes
from aqe_engine.store.reader import read_runs


def select_boxes(review: Path, choices: ExportChoices, report: Reporter) -> tuple[geopandas.GeoDataFrame, Counter[str]]:
    """Return the chosen boxes, and how many others that are not rejected were left out, by reason."""
    known = {name for run in read_runs(review).values() for name in run.card.names}
    boxes = read_standing_boxes(review)
    left_out = Counter[str]()

    def leave_out(is_unwanted: pandas.Series, reason: str) -> geopandas.GeoDataFrame:
        left_out[reason] = int(is_unwanted.sum())
        return boxes[~is_unwanted].reset_index(drop=True)

    if choices.classes:
        keys = _class_keys(choices.classes, known.union(boxes["class"].dropna()))
        boxes = leave_out(~boxes["class"].map(class_key, na_action="ignore").isin(keys), "of another class")
    if choices.reviewed:
        boxes = leave_out(boxes["status"] == UNREVIEWED, "not reviewed")
    if choices.min_confidence:
        is_doubtful = (boxes["status"] == UNREVIEWED) & (boxes["confidence"] < choices.min_confidence)
        boxes = leave_out(is_doubtful, f"under a confidence of {choices.min_confidence:g}")
    if choices.zones is not None:
        boxes["zone"] = _zone_names(boxes, read_zones(choices.zones, choices.zone_field, report))
    if choices.centres:
        boxes = boxes.set_geometry(shapely.centroid(boxes.geometry.to_numpy()), crs=boxes.crs)
    return (_in_crs(boxes, choices.crs) if choices.crs else boxes), +left_out


def _class_keys(asked: tuple[str, ...], known: set[str]) -> set[str]:
    keys = set(map(class_key, known))
    if unknown := [name for name in asked if class_key(name) not in keys]:
        raise AqeError(f"The review has no class {', '.join(unknown)}. It has: {', '.join(sorted(known))}.")
    return set(map(class_key, asked))


def _zone_names(boxes: geopandas.GeoDataFrame, zones: geopandas.GeoDataFrame) -> pandas.Series:
    """Name the zones in which each box is centred, with semicolons between."""
    centres = boxes.bounds.to_numpy().reshape(-1, 2, 2).mean(1)
    outline = shapely.multipoints(centres[np.isfinite(centres).all(1)]).convex_hull
    shapes, _ = place_zones(zones, boxes.crs and boxes.crs.to_wkt(), shapely.get_coordinates(outline))
    points = Points(*centres.T)
    names = np.full(len(boxes), "", object)
    for name, shape in zip(zones["zone"], shapes, strict=True):
        names[points.within(shape)] += f"; {name}"
    return pandas.Series(names, dtype="str").str.removeprefix("; ").replace("", None)


def _in_crs(boxes: geopandas.GeoDataFrame, crs: str) -> geopandas.GeoDataFrame:
    try:
        target = pyproj.CRS(crs).to_wkt()
    except pyproj.exceptions.CRSError as error:
        raise AqeError(f"{crs} is not a known CRS. Give a code such as EPSG:4326.") from error
    if not (boxes.crs and is_on_earth(boxes.crs.to_wkt()) and is_on_earth(target)):
        raise AqeError("The boxes cannot be moved to that CRS: it, or the review, is not georeferenced.")
    source = boxes.crs.to_wkt()
    points = shapely.get_coordinates(boxes.geometry.to_numpy())
    if len(points):
        points = reproject(points, source, target, tuple(reproject(points[0], source, target)))
    if not np.isfinite(points).all():
        raise AqeError("The boxes have no place in that CRS. Choose one for their part of the world.")
    shapes = shapely.set_coordinates(boxes.geometry.to_numpy().copy(), points)
    return geopandas.GeoDataFrame(boxes.drop(columns="geometry"), geometry=shapes, crs=target)
