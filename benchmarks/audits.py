"""How often an audit's 95 % interval holds the true count, and how wide it is.

    python benchmarks/audits.py SET:CLASS[+CLASS...]...

A set is a folder of `images` and DOTA's `labelTxt`. It is detected once a model, into build/audits. A script that
knows the labels then audits it 1,000 times with the product's own drawing and estimator, each time from a new seed.
Classes joined by + count as one. "No model" draws as many cells evenly, and takes the usual t interval of their counts.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
import shapely
from click.testing import CliRunner

from aqe_contract import audit
from aqe_contract.confidence import confidence
from aqe_engine.cli import main as aqe
from aqe_engine.cli.console import table
from aqe_engine.models.catalogue import find_model
from aqe_engine.models.folder import Model
from aqe_engine.options import CANDIDATE_SCORE, MIN_SCORE
from aqe_engine.process import owning_process

AUDITS = 1000
CELLS = 30
STUDENT_T = 2.045  # for 30 cells
REVIEWED_SHARE = 0.2
SAME_OBJECT_IOU = 0.3  # of envelopes, since the field sets' labels are upright
CACHE = Path(__file__).parents[1] / "build/audits"
BOX = np.dtype([("cell", int), ("score", float), ("confidence", float), ("sigma_deg", float), ("is_real", bool)])


class Ground(NamedTuple):
    """The cells of all a set's images, with their areas and true counts, and the model's boxes in them."""

    areas: np.ndarray
    truth: np.ndarray
    boxes: np.ndarray


def detections_of(folder: Path, model: Model) -> Path:
    """Return the folder of DOTA text that holds a set's boxes, candidates included."""
    found = CACHE / model.hash[:8] / folder.name
    if not found.exists():
        arguments = ["detect", str(folder / "images"), "--format", "dota", "--min-score", "0.1", "-o", str(found)]
        arguments += ["--model", model.card.name]
        assert CliRunner().invoke(aqe, arguments).exit_code == 0
    return found


def read_ground(folder: Path, classes: list[str]) -> Ground:
    model = find_model("fast")
    found = detections_of(folder, model)
    scalings = {each.name: each.confidence for each in model.card.classes}
    images = []
    first_cell = 0
    for path in sorted((folder / "images").iterdir()):
        if path.suffix in (".jpg", ".png", ".tif", ".webp"):
            images.append(read_image(path, found, classes, scalings))
            images[-1].boxes["cell"] += first_cell
            first_cell += len(images[-1].areas)
    return Ground(*map(np.concatenate, zip(*images, strict=True)))


def read_image(path: Path, found: Path, classes: list[str], scalings: dict[str, tuple[float, float]]) -> Ground:
    with rasterio.open(path) as file:
        widths, heights = (np.diff([*range(0, side, audit.CELL_PX), side]) for side in (file.width, file.height))

    def cells_of(shapes: np.ndarray) -> np.ndarray:
        column, row = shapely.get_coordinates(shapely.centroid(shapes)).T // audit.CELL_PX
        return np.ravel_multi_index((row.astype(int), column.astype(int)), (len(heights), len(widths)), "clip")

    labels, _ = read_envelopes(path.parents[1] / "labelTxt" / f"{path.stem}.txt", classes)
    shapes, rows = read_envelopes(found / f"{path.stem}.txt", classes)
    boxes = np.zeros(len(rows), BOX)
    boxes["cell"] = cells_of(shapes)
    boxes["score"] = [row[9] for row in rows]
    boxes["sigma_deg"] = [row[10] for row in rows]
    boxes["confidence"] = [confidence(float(row[9]), *scalings[row[8]]) for row in rows]
    boxes["is_real"], is_missed = match(shapes, boxes["score"], labels)
    objects = np.concatenate([boxes["cell"][boxes["is_real"]], cells_of(labels[is_missed])])
    areas = np.outer(heights, widths).ravel()
    return Ground(areas, np.bincount(objects, minlength=len(areas)), boxes)


def match(shapes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tell which boxes are real, and which labels have no box."""
    is_real = np.zeros(len(shapes), bool)
    is_missed = np.ones(len(labels), bool)
    tree = shapely.STRtree(labels)
    for box in np.argsort(-scores):
        near = [label for label in tree.query(shapes[box]) if is_missed[label]]
        iou = shapely.area(labels[near] & shapes[box]) / shapely.area(labels[near] | shapes[box])
        if iou.max(initial=0) >= SAME_OBJECT_IOU:
            is_real[box] = True
            is_missed[near[iou.argmax()]] = False
    return is_real, is_missed


def read_envelopes(path: Path, classes: list[str]) -> tuple[np.ndarray, list[list[str]]]:
    rows = [row for row in map(str.split, path.read_text().splitlines()) if len(row) > 8 and row[8] in classes]
    corners = np.array([row[:8] for row in rows], float).reshape(-1, 4, 2)
    return shapely.box(*corners.min(1).T, *corners.max(1).T), rows


def reviews(boxes: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each state from which audits begin: its name, its boxes, and which of them have been decided."""
    is_shown = boxes["score"] >= MIN_SCORE
    yield "unreviewed", boxes, np.zeros(len(boxes), bool)
    for name, least in (("the shell's candidates", CANDIDATE_SCORE), ("no candidates", MIN_SCORE)):
        kept = boxes[boxes["score"] >= least]
        yield name, kept, np.zeros(len(kept), bool)
    for name, doubt in (("worst angles", boxes["sigma_deg"]), ("lowest scores", -boxes["score"])):
        yield f"after {name}", boxes, is_shown & (doubt >= np.quantile(doubt[is_shown], 1 - REVIEWED_SHARE))


def audited(ground: Ground, boxes: np.ndarray, is_decided: np.ndarray, is_in_zone: np.ndarray) -> np.ndarray:
    """Return the low and high ends of each audit of the whole ground, as far as it speaks of one zone's cells."""
    expected = np.where(is_decided, boxes["is_real"], boxes["confidence"])
    baseline = np.bincount(boxes["cell"], expected, len(ground.areas)) * is_in_zone
    accepted = np.bincount(boxes["cell"], is_decided & boxes["is_real"], len(ground.areas)) * is_in_zone
    truth = ground.truth * is_in_zone
    intervals = []
    for seed in range(AUDITS):
        draw = audit.draw_cells(ground.areas, boxes["cell"], expected, np.random.default_rng(seed))
        cells = draw.cells[:CELLS]
        certain = accepted.sum() + (truth - accepted)[cells].sum()
        errors = (truth - baseline)[cells]
        interval = audit.estimate_count(
            baseline.sum(), errors, draw.chances[:CELLS], is_in_zone[cells], len(ground.areas), certain
        )
        if interval:
            intervals.append((interval.low, interval.high))
    return np.array(intervals).reshape(-1, 2)


def without_model(truth: np.ndarray) -> np.ndarray:
    counts = np.array([np.random.default_rng(seed).choice(truth, CELLS, replace=False) for seed in range(AUDITS)])
    margins = STUDENT_T * counts.std(1, ddof=1) * np.sqrt(1 / CELLS - 1 / len(truth))
    return len(truth) * (counts.mean(1)[:, None] + np.outer(margins, (-1, 1)))


def figures(intervals: np.ndarray, truth: int) -> list[str]:
    """Return the number of intervals, the share that hold the truth, and their median half-width as a share of it."""
    if not len(intervals):
        return ["0", "", ""]
    low, high = intervals.T
    held = np.mean((low <= truth) & (truth <= high))
    return [str(len(intervals)), f"{held:.1%}", f"{np.median(high - low) / 2 / truth:.1%}"]


def report(argument: str) -> str:
    folder, _, classes = argument.rpartition(":")
    ground = read_ground(Path(folder), classes.split("+"))
    total = ground.truth.sum()
    everywhere = np.ones(len(ground.areas), bool)
    half = np.cumsum(ground.truth) <= total / 2
    rows = [
        ["", "intervals", "held the truth", "half-width"],
        ["no model", *figures(without_model(ground.truth), total)],
    ]
    for name, boxes, is_decided in reviews(ground.boxes):
        rows.append([name, *figures(audited(ground, boxes, is_decided, everywhere), total)])
    in_half = audited(ground, ground.boxes, np.zeros(len(ground.boxes), bool), half)
    rows.append(["a zone of half the objects", *figures(in_half, ground.truth[half].sum())])
    shown = (ground.boxes["score"] >= MIN_SCORE).sum()
    return f"{Path(folder).name}, {classes}: {total} objects, {shown} boxes, {len(ground.areas)} cells\n{table(rows)}\n"


def main() -> None:
    with owning_process():
        for argument in sys.argv[1:]:
            print(report(argument))


if __name__ == "__main__":
    main()
