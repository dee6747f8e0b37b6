"""How many errors are left after a scripted analyst's 100 decisions, with and without learning from them.

    python benchmarks/learning.py SET...

A set is a folder of `images` and DOTA's `labelTxt`, detected as for benchmarks/audits.py. Images whose names start with
the same P and number are one scene, and all others together are one. Scenes of under 300 boxes are left out. The
script decides the first boxes of the plugin's queue of likely mistakes, which is put in order again after every five.
An error is an undecided box on the wrong side of an even chance, so an object that the model gave no candidate for is
not counted. Last comes the time that one update takes for made-up boxes of one class.
"""

import itertools
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from audits import detections_of, match, read_envelopes

from aqe_contract.confidence import confidence
from aqe_contract.learning import COMPONENTS, Evidence, Projection, predict
from aqe_contract.mistakes import EVEN_CHANCE, expected_mistakes, mistake_chances, with_variety
from aqe_engine.analysis.appearance import describe
from aqe_engine.cli.console import table
from aqe_engine.geometry.boxes import SIDES, from_rectangles
from aqe_engine.imagery.scene import open_scene
from aqe_engine.models.catalogue import find_model
from aqe_engine.process import owning_process
from aqe_engine.reporting import Silence

DECISIONS = 100
DECISIONS_A_FIT = 5
FEWEST_BOXES = 300
VEHICLES = ["small-vehicle", "large-vehicle"]  # the field sets' labellers tell them apart otherwise than DOTA's


class Boxes(NamedTuple):
    names: np.ndarray
    features: np.ndarray
    sides: np.ndarray
    priors: np.ndarray
    sigmas_deg: np.ndarray
    is_real: np.ndarray


def read_scenes(folder: Path) -> dict[str, Boxes]:
    model = find_model("fast")
    found = detections_of(folder, model)
    scalings = {each.name: each.confidence for each in model.card.classes}
    families = [VEHICLES, *([name] for name in scalings if name not in VEHICLES)]
    images = defaultdict(list)
    for path in sorted((folder / "images").iterdir()):
        if (found / f"{path.stem}.txt").exists() and path.suffix in (".jpg", ".png", ".tif", ".webp"):
            images[re.match(r"(P\d+)?", path.stem)[0] or folder.name].append(path)
    scenes = {}
    for name, paths in images.items():
        if sum(len((found / f"{path.stem}.txt").read_text().splitlines()) for path in paths) >= FEWEST_BOXES:
            parts = [part for path in paths if (part := read_image(path, found, families, scalings))]
            scenes[name] = Boxes(*map(np.concatenate, zip(*parts, strict=True)))
    return scenes


def read_image(path: Path, found: Path, families: list[list[str]], scalings: dict) -> Boxes | None:
    rows = []
    is_real = []
    for family in families:
        labels, _ = read_envelopes(path.parents[1] / "labelTxt" / f"{path.stem}.txt", family)
        shapes, family_rows = read_envelopes(found / f"{path.stem}.txt", family)
        rows += family_rows
        is_real += match(shapes, np.array([row[9] for row in family_rows], float), labels)[0].tolist()
    if not rows:
        return None
    boxes = from_rectangles(np.array([row[:8] for row in rows], float).reshape(-1, 4, 2))
    with open_scene(path, report=Silence()) as scene:
        features = describe(scene, boxes)
    priors = [confidence(float(row[9]), *scalings[row[8]]) for row in rows]
    names = np.array([row[8] for row in rows])
    sigmas_deg = np.array([row[10] for row in rows], float)
    return Boxes(names, features, boxes[:, SIDES], np.array(priors), sigmas_deg, np.array(is_real))


def review(boxes: Boxes, *, learns: bool) -> tuple[int, float]:
    """Return the errors that are left, and how many the panel says."""
    card = find_model("fast").card
    turned_chances = np.interp(boxes.sigmas_deg, *zip(*card.error_curve, strict=True))
    turned_chances[np.isin(boxes.names, [each.name for each in card.classes if each.round])] = 0
    labels = np.unique(boxes.names, return_inverse=True)[1]
    outcomes = np.full(len(labels), np.nan)
    embeddings = Projection(boxes.features).embed(boxes.features)
    evidence = Evidence(embeddings, boxes.sides, boxes.priors, labels, labels, outcomes)
    confidences = boxes.priors.copy()
    for _ in range(DECISIONS // DECISIONS_A_FIT):
        chances = mistake_chances(confidences, turned_chances)
        waiting = np.flatnonzero(np.isnan(outcomes))
        waiting = waiting[np.argsort(-chances[waiting], kind="stable")]
        chosen = with_variety(evidence, waiting, chances[waiting], waiting[:0])[:DECISIONS_A_FIT]
        outcomes[chosen] = boxes.is_real[chosen]
        for label in set(labels[chosen]) if learns else ():
            prediction = predict(evidence, label)
            confidences[prediction.rows] = prediction.confidences
    is_left = np.isnan(outcomes)
    is_shown = confidences[is_left] >= EVEN_CHANCE
    stated = expected_mistakes(confidences[is_left], turned_chances[is_left], is_shown)
    return int((is_shown != boxes.is_real[is_left]).sum()), stated.false + stated.missed


def update_seconds(count: int, decisions: int) -> float:
    random = np.random.default_rng(0)
    labels = np.zeros(count, int)
    outcomes = np.where(np.arange(count) < decisions, random.random(count) < 0.5, np.nan)
    embeddings = random.standard_normal((count, COMPONENTS), np.float32)
    evidence = Evidence(embeddings, random.uniform(2, 6, (count, 2)), random.random(count), labels, labels, outcomes)
    start = time.process_time()
    predict(evidence, 0)
    return time.process_time() - start


def main(folders: list[str]) -> None:
    rows = [("scene", "boxes", "errors without learning", "with", "expected")]
    for folder in map(Path, folders):
        start = time.process_time()
        scenes = read_scenes(folder)
        seconds = time.process_time() - start
        figures = []
        for name, boxes in scenes.items():
            figures.append((len(boxes.names), review(boxes, learns=False)[0], *review(boxes, learns=True)))
            rows.append((name, *map(round, figures[-1])))
        rows.append((f"all of {folder.name}", *map(round, np.sum(figures, 0))))
        print(f"{folder.name}: {rows[-1][1] / seconds:.0f} boxes read and described a second of processor time")
    print(table(rows))
    for count, decisions in itertools.product((20_000, 500_000), (100, 1000)):
        print(f"{count:,} boxes, {decisions:,} decisions: {update_seconds(count, decisions):.2f} s of processor time")


if __name__ == "__main__":
    with owning_process():
        main(sys.argv[1:])
