"""`aqe learn`: the confidence of a review's undecided boxes, mended by how they resemble the decided ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import geopandas
import numpy as np
import pandas
import shapely

from aqe_contract import schema
from aqe_contract.classes import class_key
from aqe_contract.confidence import DEFAULT_SCALING, confidence
from aqe_contract.learning import COMPONENTS, Evidence, Projection, predict
from aqe_engine.analysis.appearance import describe
from aqe_engine.analysis.survey import Survey
from aqe_engine.geometry.boxes import CENTRE, SIDES, Array, corners, from_rectangles
from aqe_engine.outputs.destination import check_review_name, naming_write_failures
from aqe_engine.outputs.protection import check_output
from aqe_engine.reporting import Reporter
from aqe_engine.staging import staged
from aqe_engine.store.census import read_checked
from aqe_engine.store.copies import copy_review, set_confidences, set_rasters
from aqe_engine.store.surveys import read_box_layer, read_reclassed


class Learnt(NamedTuple):
    """The boxes by fid, each with its `layer`; how many were learnt from; and how many others were updated."""

    boxes: geopandas.GeoDataFrame
    decided: int
    updated: int


def learn(review: Path, output: Path | None, rasters: Sequence[str], report: Reporter, *, overwrite: bool) -> Learnt:
    """Learn from a review's decisions and, with an `output`, write a copy of it that holds the result."""
    if output is None:
        with Survey(review, rasters) as survey:
            return _learn(survey, review, report)
    check_review_name(output)
    check_output(output, [review, *rasters], overwrite=overwrite)
    with Survey(review, rasters) as survey, naming_write_failures(output), staged(output) as copy:
        copy_review(review, copy)
        learnt = _learn(survey, copy, report)
        paths = {run: raster.scene.path for raster in survey.rasters for run in raster.runs}
        set_rasters(copy, paths, output.resolve().parent)
        undecided = learnt.boxes[learnt.boxes["status"] == schema.UNREVIEWED]
        for layer, values in undecided.groupby("layer")["confidence"]:
            set_confidences(copy, str(layer), zip(values.tolist(), values.index.tolist(), strict=True))
    return learnt


def _learn(survey: Survey, review: Path, report: Reporter) -> Learnt:
    """Each class learns alone, and always from the model's own scores, so that learning twice changes nothing."""
    # An upgrade gives a copy's candidates new fids, so they are read from there.
    layers = {schema.DETECTIONS: survey.layer, schema.CANDIDATES: read_box_layer(review, schema.CANDIDATES)}
    rows = pandas.concat([boxes.assign(layer=layer) for layer, boxes in layers.items()], ignore_index=True)
    keys = rows["class"].map(class_key).to_numpy(object)
    outcomes, is_duplicate = _outcomes(review, rows, keys)
    is_open = np.isnan(outcomes)

    first_classes = {fid: class_key(name) for fid, name in read_reclassed(review)}
    first_keys = rows["box_fid"].map(first_classes).where((rows["layer"] == schema.DETECTIONS) & ~is_open)
    all_labels, _ = pandas.factorize(np.concatenate([keys, np.where(first_keys.isna(), keys, first_keys)]))
    labels, first_labels = all_labels.reshape(2, -1)
    taught = np.intersect1d(labels[is_open], [labels[~is_open], first_labels[~is_open]])
    is_wanted = np.isin(labels, taught) | np.isin(first_labels, taught)

    boxes = survey.boxes(rows)
    embeddings = _embeddings(survey, boxes, _runs(survey, rows, boxes) * is_wanted, report)
    evidence = Evidence(embeddings, boxes[:, SIDES], _priors(survey, rows, keys), labels, first_labels, outcomes)
    chances = evidence.priors.copy()
    for label in taught:
        prediction = predict(evidence, label)
        chances[prediction.rows] = prediction.confidences

    rows.loc[is_open, "confidence"] = chances[is_open].round(4)
    rows.loc[(rows["status"] == schema.UNREVIEWED) & (~is_open | is_duplicate), "confidence"] = 0
    return Learnt(rows.set_index("box_fid").rename_axis("fid"), int((~is_open).sum()), int((is_open & is_wanted).sum()))


def _outcomes(review: Path, rows: geopandas.GeoDataFrame, keys: Array) -> tuple[Array, Array]:
    """Return 1 for a real box, 0 for a false one and NaN for an undecided one; and which candidates are duplicates.

    A duplicate is centred on a real box of its class. Any other candidate that was left on checked ground is false.
    """
    is_real = rows["status"].isin(schema.EXAMPLE_STATUSES).to_numpy()
    outcomes = np.select([is_real, rows["status"] == schema.REJECTED], [1.0, 0.0], np.nan)
    shapes = rows.geometry.to_numpy()
    candidates = np.flatnonzero((rows["layer"] == schema.CANDIDATES).to_numpy() & np.isnan(outcomes))
    centres = shapely.centroid(shapes[candidates])
    inner, outer = shapely.STRtree(shapes[is_real]).query(centres, "intersects")
    is_duplicate = np.zeros(len(rows), bool)
    is_duplicate[candidates[inner][keys[candidates[inner]] == keys[is_real][outer]]] = True
    for key, areas in read_checked(review).items():
        is_left = (keys[candidates] == key) & ~is_duplicate[candidates]
        outcomes[candidates[is_left][shapely.STRtree(areas).query(centres[is_left], "intersects")[0]]] = 0
    return outcomes, is_duplicate


def _runs(survey: Survey, rows: geopandas.GeoDataFrame, boxes: Array) -> Array:
    """Return the run whose raster shows each box. One that was drawn with QGIS's own tools may name none."""
    runs = rows["run"].fillna(0).to_numpy(int, copy=True)
    is_unknown = ~np.isin(runs, list(survey.runs))
    runs[is_unknown] = survey.runs_at(boxes[is_unknown, CENTRE])
    return runs


def _embeddings(survey: Survey, boxes: Array, runs: Array, report: Reporter) -> Array:
    """Return each box's embedding, or zeros where its run is 0."""
    total = int(np.count_nonzero(runs))
    done = 0

    def count(more: int) -> None:
        nonlocal done
        done += more
        report.progress("Looking at the boxes", done, total)

    places = []
    parts = []
    for raster in survey.rasters:
        if len(here := np.flatnonzero(np.isin(runs, raster.runs))):
            places.append(here)
            with raster.scene as scene:
                parts.append(describe(scene, from_rectangles(survey.plane.to_grid(corners(boxes[here]), scene)), count))
    embeddings = np.zeros((len(boxes), COMPONENTS), np.float32)
    if parts:
        features = np.concatenate(parts)
        embeddings[np.concatenate(places)] = Projection(features).embed(features)
    return embeddings


def _priors(survey: Survey, rows: geopandas.GeoDataFrame, keys: Array) -> Array:
    """Return the confidence that each box's score stands for; an even chance where it has none."""
    scalings = {
        (number, class_key(each.name)): each.confidence
        for number, run in survey.runs.items()
        for each in run.card.classes
    }
    own = [scalings.get(pair, DEFAULT_SCALING) for pair in zip(rows["run"], keys, strict=True)]
    return np.nan_to_num(confidence(rows["score"].to_numpy().clip(0, 1), *np.reshape(own, (-1, 2)).T), nan=0.5)
