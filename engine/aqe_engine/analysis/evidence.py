"""Looking at a box's spot in the other date's imagery: are the pixels the same, and does a model see the object?"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from aqe_contract import schema
from aqe_contract.classes import class_key
from aqe_engine.analysis.matching import overlapping
from aqe_engine.analysis.survey import Raster, Survey
from aqe_engine.errors import AqeError
from aqe_engine.geometry.boxes import CENTRE, THETA, Array, H, W, corners, from_rectangles
from aqe_engine.inference.passes import plan_raster, run_rasters
from aqe_engine.inference.scheduling import start_workers
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter
from aqe_engine.store.surveys import read_box_layer

FAINTEST_SCORE = 0.1
SAME_SPOT_IOU = 0.35

_LONGEST_PX = 64  # a larger object is compared at this length
_SLACK_PX = 3  # what is left of the misregistration, and the lean of a tall object
_CONTEXT_PX = 8
_DETAIL_PX = 2
_MOST_GAIN = 1.5
_MOST_BLANK = 0.03
_CLOUD_GREY = 215
_CLOUD_SPREAD = 6
_SEARCH_CELL_PX = 128
_SEARCH_TILE_PX = 768


class Likeness(NamedTuple):
    """How two dates' pixels correlate `inside` a box and `around` it, and whether the other's are blank or white."""

    inside: float
    around: float
    is_hidden: bool


def likeness(own: Survey, other: Survey, box: Array, shift: Array) -> Likeness:
    """Compare a box of `own` with the same ground in `other`, which lies `shift` further on."""
    pixel = max(own.pixel, other.pixel, box[W] / _LONGEST_PX)
    margin = _SLACK_PX + _CONTEXT_PX
    side = math.ceil(math.hypot(box[W], box[H]) / pixel) + 2 * margin
    here = _grey(own.picture(box[CENTRE], side, side, pixel))
    there = _grey(other.picture(box[CENTRE] + shift, side, side, pixel))
    rows, columns = np.indices((side, side)) + 0.5 - side / 2
    offsets = (columns - 1j * rows) * pixel * np.exp(-1j * box[THETA])
    is_inside = (abs(offsets.real) <= (box[W] + pixel) / 2) & (abs(offsets.imag) <= (box[H] + pixel) / 2)

    is_blank = ((there == 0) & (here > 0))[is_inside].mean() > _MOST_BLANK
    is_white = there.mean() > _CLOUD_GREY and there.std() < _CLOUD_SPREAD
    is_hidden = bool(is_blank or (is_white and here[~is_inside].mean() < _CLOUD_GREY))
    is_around = ~cv2.dilate(is_inside.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    # Edges tell more than tones do: a stain, or a shadow, is as dark as the car that stood there.
    edges_here, edges_there = (each - cv2.GaussianBlur(each, (0, 0), _DETAIL_PX) for each in (here, there))
    # Correlation is blind to contrast, so the gap between two buses would pass for the bus that stood in it.
    gain = np.clip(_contrast(here, there, is_around), 1 / _MOST_GAIN, _MOST_GAIN)
    agreement = np.exp(-abs(np.log(_contrast(here, there, is_inside) / gain)) / 2)
    inside = agreement * _correlation(edges_here, edges_there, is_inside)
    return Likeness(inside, _correlation(here, there, is_around), is_hidden)


def faint_scores(survey: Survey, boxes: Array, names: Array, report: Reporter) -> Array:
    """Return the best score of any box under the cut that lies where each of these does; 0 if there is none.

    A run that kept its candidates has them already. For any other, a model looks again.
    """
    scores = np.zeros(len(boxes))

    def take(faint: Array, their_scores: Array) -> None:
        pairs = overlapping(boxes, faint, SAME_SPOT_IOU)
        np.fmax.at(scores, pairs.first, their_scores[pairs.second])

    candidates = read_box_layer(survey.path, schema.CANDIDATES)
    take(survey.boxes(candidates), candidates["score"].to_numpy())
    for raster in survey.rasters:
        if max(survey.searches[run].lowest_score for run in raster.runs) <= FAINTEST_SCORE:
            continue
        is_on_it = shapely.contains_xy(raster.footprint, *boxes[:, CENTRE].T)
        if is_on_it.any() and (model := _model_for(survey, raster, set(names[is_on_it]), report)):
            for found in _search(survey, raster, model, boxes[is_on_it], report):
                take(*found)
    return scores


def _correlation(here: Array, there: Array, mask: Array) -> float:
    core = np.s_[_SLACK_PX:-_SLACK_PX, _SLACK_PX:-_SLACK_PX]
    correlations = cv2.matchTemplate(there, here[core], cv2.TM_CCOEFF_NORMED, mask=mask[core].astype(np.uint8))
    return float(np.nan_to_num(correlations, posinf=0, neginf=0).max())


def _contrast(here: Array, there: Array, mask: Array) -> float:
    return float((there[mask].std() + 1) / (here[mask].std() + 1))


def _grey(picture: Array) -> Array:
    return cv2.GaussianBlur(picture.mean(2, np.float32), (3, 3), 0.7)


def _model_for(survey: Survey, raster: Raster, names: set[str], report: Reporter) -> Model | None:
    """Return the run's model or, if that is gone or cannot run here, the default one if it knows the classes."""
    run = raster.runs[-1]
    recorded = survey.runs[run].card.name
    for wanted in (survey.searches[run].model or recorded, recorded, None):
        with suppress(AqeError):
            model = find_model(wanted)
            knows_any = set(map(class_key, names)) & set(map(class_key, model.card.names))
            if knows_any and model.onnx("float32").exists():
                return model
    report.warning(f"The model {recorded} is not here, so changes in {raster.scene.name} are judged by pixels alone.")
    return None


def _search(
    survey: Survey, raster: Raster, model: Model, boxes: Array, report: Reporter
) -> Iterator[tuple[Array, Array]]:
    """Yield the boxes, on the plane, and the scores of all that a model sees near some boxes."""
    scene = raster.scene
    cells = np.unique(survey.plane.to_grid(boxes[:, CENTRE], scene) // _SEARCH_CELL_PX, axis=0)
    squares = shapely.box(*((cells - 0.25) * _SEARCH_CELL_PX).T, *((cells + 1.25) * _SEARCH_CELL_PX).T)
    area = shapely.union_all(squares) & scene.outline
    shapely.prepare(area)
    options = Options(min_score=FAINTEST_SCORE, tile_size=_SEARCH_TILE_PX, gsd=survey.searches[raster.runs[-1]].gsd_m)
    with start_workers("cpu") as workers:
        for results in run_rasters([plan_raster(scene, area, model, options, "cpu")], workers):
            for found, grid in results.detections(lambda share: report.progress("Searching again", share, 1)):
                yield from_rectangles(survey.plane.from_grid(corners(found["box"]), grid)), found["score"]
