"""How much a short review helps on other scenes of its kind, and what it costs elsewhere.

usage: python benchmarks/retraining.py LABELLED_FOLDER --kind coarse|grey [--half 0|1] [--minutes N]

Half of the kind's places are reviewed by a script that knows the labels. Neither score includes those places.
"""

import itertools
import json
import random
import subprocess  # nosec B404
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click
import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from aqe_engine.cli.console import table
from aqe_engine.geometry.boxes import corners
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from aqe_engine.reporting import Silence
from aqe_engine.store.reader import read_runs
from aqe_training.evaluation import Evaluation, score
from aqe_training.evaluation.matching import FALSE, HIT
from aqe_training.evaluation.search import search_samples
from aqe_training.labels import read_labels
from aqe_training.sample import Sample

DECISIONS = 200
_CELL_PX = 256
_MOST_A_CELL = 20  # so that one car park does not take the whole review
_COARSE_M = 0.55
_MIN_LABELS = 20  # of a class, for its AP to count in the kind's mean


def kind_of(sample: Sample) -> str:
    pixels = sample.pixels()[::8, ::8].astype(float)
    if np.ptp(pixels[pixels.any(2)], axis=1).mean() < 3:
        return "grey"
    return "coarse" if (sample.gsd_m or 0) > _COARSE_M else "other"


def aqe(*arguments: object) -> dict:
    command = [sys.executable, "-m", "aqe_engine", *map(str, arguments), "--json"]
    event = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout.splitlines()[-1])  # nosec B603
    if event["event"] != "result":
        raise click.ClickException(event["message"])
    return event


def judged(boxes: gpd.GeoDataFrame, sample: Sample) -> gpd.GeoDataFrame:
    """Return one picture's boxes as a full review would leave them, and the ones that it would add."""
    truth = shapely.polygons(corners(sample.boxes) * (1, -1))
    boxes = boxes.sort_values("score", ascending=False).assign(status="rejected")
    is_free = np.ones(len(truth), bool)
    for least_iou, status in ((0.5, "accepted"), (0.1, "corrected")):
        for index, box in boxes[boxes.status == "rejected"].iterrows():
            shared = shapely.area(shapely.intersection(truth, box.geometry))
            iou = shared / (shapely.area(truth) + box.geometry.area - shared) * (sample.names == box["class"]) * is_free
            if iou.max(initial=0) > least_iou:
                is_free[iou.argmax()] = False
                boxes.loc[index, "status"] = status
                if status == "corrected":
                    boxes.loc[index, "geometry"] = truth[iou.argmax()]
    added = gpd.GeoDataFrame({"class": sample.names, "status": "added"}, geometry=truth)[is_free & ~sample.difficult]
    return pd.concat([boxes, added])


def script_review(samples: Sequence[Sample], model: str, path: Path) -> Counter[str]:
    """Sweep cells, a picture at a time in turn. A rejection, correction, new box or checked cell is one decision.

    As in the plugin, checking a cell accepts the boxes that are left in it.
    """
    aqe("detect", *(sample.path for sample in samples), "-o", path, "--model", model)
    found = gpd.read_file(path, layer="detections")
    runs = {run.source: n for n, run in read_runs(path).items()}
    shuffler = random.Random(0)  # nosec B311
    queues = []
    for sample in samples:
        boxes = judged(found[found.run == runs[sample.path]], sample).assign(run=runs[sample.path])
        cells = list(boxes.groupby([boxes.centroid.x // _CELL_PX, boxes.centroid.y // _CELL_PX]))
        queues.append(shuffler.sample(cells, len(cells)))

    reviewed = []
    areas = []
    left = DECISIONS
    for corner, boxes in filter(None, itertools.chain(*itertools.zip_longest(*shuffler.sample(queues, len(queues))))):
        if (cost := 1 + (boxes.status != "accepted").sum()) <= min(left, _MOST_A_CELL):
            left -= cost
            reviewed.append(boxes)
            cell = shapely.box(*np.multiply(corner, _CELL_PX), *np.add(corner, 1) * _CELL_PX)
            areas.append({"classes": None, "run": boxes.run.iloc[0], "geometry": cell})
    decided = pd.concat(reviewed)
    with warnings.catch_warnings(action="ignore"):  # that pictures have no CRS
        decided.to_file(path, layer="detections")
        gpd.GeoDataFrame(areas).to_file(path, layer="checked_areas", mode="a")
    return Counter([*decided.status, *["checked cells"] * len(areas)])


def count_returned(review: Path, model: Path) -> tuple[int, int]:
    """Return how many of a review's rejected boxes a model shows again, and how many there are."""
    again = review.with_name("again.gpkg")
    aqe("detect", *(run.source for _, run in sorted(read_runs(review).items())), "-o", again, "--model", model)
    rejected = gpd.read_file(review, layer="detections").query("status == 'rejected'")
    pairs = gpd.sjoin(rejected.set_geometry(rejected.centroid), gpd.read_file(again, layer="detections"))
    return pairs.query("run_left == run_right and class_left == class_right").index.nunique(), len(rejected)


def print_gain(title: str, old: Evaluation, new: Evaluation, min_labels: int) -> None:
    rows = [(n, f.labels, f.ap50, new.per_class[n].ap50) for n, f in old.per_class.items() if f.labels >= min_labels]
    rows.append(("mean", sum(row[1] for row in rows), *np.mean([row[2:] for row in rows], axis=0)))
    lines = [(name, labels, f"{a:.1f}", f"{b:.1f}", f"{b - a:+.1f}") for name, labels, a, b in rows]
    print(table([(title, "labels", "old AP50", "new AP50", "change"), *lines]))
    for name, verdict in (("true", HIT), ("false", FALSE)):
        print(f"{name} boxes shown:", " -> ".join(str((each.shown["at50"] == verdict).sum()) for each in (old, new)))
    print()


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--kind", type=click.Choice(["coarse", "grey"]), required=True)
@click.option("--half", type=click.IntRange(0, 1), default=0)
@click.option("--model", default="fast")
@click.option("--minutes", default=10.0)
def main(data: Path, kind: str, half: int, model: str, minutes: float) -> None:
    labels = read_labels(data, Silence())
    samples = labels.val or labels.train
    of_kind = [sample for sample in samples if kind_of(sample) == kind]
    places = sorted({sample.place for sample in of_kind})[half::2]
    others = [sample for sample in samples if sample.place not in places]
    with tempfile.TemporaryDirectory() as folder:
        review = Path(folder, "review.gpkg")
        child = Path(folder, "child")
        counts = script_review([sample for sample in of_kind if sample.place in places], model, review)
        print(f"Reviewed in {len(places)} places: {dict(counts)}")
        result = aqe("retrain", review, "-o", child, "--model", model, "--minutes", minutes)
        print(f"Verdict: {result['verdict']}. {result['summary']}\n")
        print("Rejected boxes that come back: {} of {}\n".format(*count_returned(review, child)))
        models = find_model(model), find_model(child)
        found = [dict(zip(others, search_samples(each, others, Options(), Silence()), strict=True)) for each in models]
    alike = [sample for sample in others if sample in of_kind]
    for title, chosen, min_labels in ((f"other {kind} scenes", alike, _MIN_LABELS), ("all other scenes", others, 1)):
        old, new = (score(chosen, [boxes[s] for s in chosen], m.card) for m, boxes in zip(models, found, strict=True))
        print_gain(title, old, new, min_labels)


if __name__ == "__main__":
    main()
