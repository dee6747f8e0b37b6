"""The scale of a picture that has no CRS: from its camera, or from the sizes of what a model finds in it.

The trials are reduced copies, which together cost a seventh of a search. They only ask whether the picture is far finer
than the model's range, as a drone's are. The model copes with any other as it is.
"""

import math
from functools import partial

import cv2
import numpy as np

from aqe_contract.classes import class_key
from aqe_engine.backends.candidates import Backend
from aqe_engine.backends.loading import load_backend
from aqe_engine.devices import STREAMS
from aqe_engine.geometry.boxes import SIDES, Array
from aqe_engine.imagery.scene import Scene
from aqe_engine.inference.postprocessing import VOTING_SHARE, PostProcessor, as_detections, length_px
from aqe_engine.inference.tiling import CELL_PX
from aqe_engine.models.card import Card
from aqe_engine.models.folder import Model
from aqe_engine.options import Options
from aqe_engine.reporting import Reporter

_USUAL_LENGTHS_M = {"small-vehicle": 4.6, "large-vehicle": 9.0, "tennis-court": 23.8, "basketball-court": 28.0}
"""Of the classes whose size varies little enough to measure by. Ships and aircraft look alike at any size."""

_REDUCTIONS = (3, 6, 12, 24)
_TRIED_PX = 4096  # the side of the picture's middle that is tried
_COMPARED_PX = 2048  # and of the part of that which is also searched as it is, to confirm a finding
_SMALLEST_TRIAL_PX = 48
_SURE_SCORE = 0.5  # a box is evidence by as much as it scores over this
_ENOUGH_TO_MEASURE = 0.3
_ENOUGH_WITHOUT_SIZES = 1.0
_FAR_FINER = 2.5  # times, than the model's finest resolution


def estimate_scale(scene: Scene, model: Model, options: Options, device: str, report: Reporter) -> float | None:
    """Return the side of a picture's pixels on the ground, or None to have it read as it is."""
    remedy = "If that is wrong, give the size of its pixels with --gsd."
    if gsd_m := scene.camera_m:
        report.note(f"{scene.name}: its camera's height and lens give pixels of {gsd_m:.2g} m. {remedy}")
    elif gsd_m := _by_trial(scene, model, options, device):
        report.note(f"{scene.name}: the things found in it suggest pixels of about {gsd_m:.2g} m. {remedy}")
    return gsd_m


def _by_trial(scene: Scene, model: Model, options: Options, device: str) -> float | None:
    card = model.card
    width, height = (min(side, _TRIED_PX) for side in (scene.width, scene.height))
    reductions = [each for each in _REDUCTIONS if min(width, height) >= each * _SMALLEST_TRIAL_PX]
    if not card.gsd_m or not reductions:
        return None
    search = partial(_search, load_backend(model, device, options.precision, STREAMS), card)
    pixels = scene.read((scene.width - width) // 2, (scene.height - height) // 2, width, height)
    trials = {}
    reduced = pixels
    for reduction, previous in zip(reductions, (1, *reductions), strict=False):
        reduced = cv2.resize(
            reduced, None, fx=previous / reduction, fy=previous / reduction, interpolation=cv2.INTER_AREA
        )
        trials[reduction] = search(reduced)
        trials[reduction]["box"][:, SIDES] *= reduction

    best = max(trials, key=lambda reduction: _evidence(trials[reduction]))
    gsd_m = _measured(np.concatenate(list(trials.values())), card)
    lead = 1  # how many times the evidence in the picture as it is
    if gsd_m is None and _evidence(trials[best]) >= _ENOUGH_WITHOUT_SIZES:
        gsd_m = math.sqrt(card.gsd_m[0] * card.gsd_m[1]) / best
        lead = 3
    if gsd_m is None or gsd_m * _FAR_FINER > card.gsd_m[0]:
        return None
    top, left = (max(0, side - _COMPARED_PX) // 2 for side in (height, width))
    middle = pixels[top : top + _COMPARED_PX, left : left + _COMPARED_PX]
    as_it_is = _evidence(search(middle)) * pixels.size / middle.size
    return float(f"{gsd_m:.2g}") if _evidence(trials[best]) > lead * as_it_is else None


def _search(backend: Backend, card: Card, pixels: Array) -> Array:
    """Return the sure boxes in a picture, of the classes that were learnt at the model's own range."""
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(0, -height % CELL_PX), (0, -width % CELL_PX), (0, 0)])
    candidates = backend(padded[None], VOTING_SHARE * _SURE_SCORE)
    found = PostProcessor(card, _SURE_SCORE, None).fuse(as_detections(candidates, card))
    labels = [
        each for each in card.labels_asked(None) if card.range_of(each) == card.gsd_m and not card.is_unscaled(each)
    ]
    return found[(found["score"] > _SURE_SCORE) & np.isin(found["label"], labels)]


def _evidence(found: Array) -> float:
    return float((found["score"] - _SURE_SCORE).sum())


def _measured(found: Array, card: Card) -> float | None:
    """Return the side of a pixel by the things of a usual length, the surest counting most; None if they are few."""
    usual_m = np.array([_USUAL_LENGTHS_M.get(class_key(name), 0) for name in card.names])
    lengths_m = usual_m[found["label"]]
    found = found[lengths_m > 0]
    if _evidence(found) < _ENOUGH_TO_MEASURE:
        return None
    sides_m = usual_m[found["label"]] / length_px(found)
    return float(np.quantile(sides_m, 0.5, weights=found["score"] - _SURE_SCORE, method="inverted_cdf"))
