"""How well "Find more like these" does for a scripted analyst, who draws 10 boxes and decides 150 in the gallery.

    python benchmarks/finding.py SET [SEED...]

A set is a folder of YOLO-OBB labels of one class, with `train` and `valid` pictures of one size. They are laid out as
one raster. The script draws 10 of the `train` labels at random. It accepts a suggestion that has an IoU of 0.5 with a
label, rejects any other, and corrects nothing. As in the plugin, each page starts a search of the nearby ground, which
ends while the next page is on show, and confidence learns in between. Last, everything is searched. AP50 is that of the
`valid` pictures, where nothing was drawn or decided; "at first" is from the drawn boxes alone. Seconds are processor
time, the engine's starts included.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from aqe_contract.finding import SAME_CLASS_IOU
from aqe_contract.learning import Evidence, Projection, predict
from aqe_contract.mistakes import with_variety
from aqe_engine.analysis.appearance import describe
from aqe_engine.analysis.survey import transformed
from aqe_engine.cli.console import table
from aqe_engine.geometry.boxes import SIDES, Y, corners, from_corners
from aqe_engine.geometry.overlap import rotated_iou
from aqe_engine.imagery.scene import open_scene
from aqe_engine.process import owning_process
from aqe_engine.reporting import Silence

DRAWN = 10
DECISIONS = 150
PAGE = 16  # as many as the panel shows at 1366 x 768
NAME = "thing"
CRS = "EPSG:32631"
GRID = Affine(0.2, 0, 593_000, 0, -0.2, 5_747_000)
COLUMNS = 10
GAP_PX = 32
FAR_PX = 100_000
BOX = np.dtype([("box", "f8", 5), ("prior", "f4"), ("outcome", "f4"), ("features", object)])


class Mosaic(NamedTuple):
    """The held-out pictures lie below the row `border_px`."""

    raster: Path
    labels: np.ndarray
    border_px: int


def lay_out(worked: list[Path], held_out: list[Path], raster: Path) -> Mosaic:
    height, width, _ = cv2.imread(str(worked[0])).shape
    first_held_row = -(-len(worked) // COLUMNS)
    places = [*range(len(worked)), *range(first_held_row * COLUMNS, first_held_row * COLUMNS + len(held_out))]
    pixels = np.zeros(((places[-1] // COLUMNS + 1) * (height + GAP_PX), COLUMNS * (width + GAP_PX), 3), np.uint8)
    labels = []
    for place, path in zip(places, worked + held_out, strict=True):
        top = place // COLUMNS * (height + GAP_PX)
        left = place % COLUMNS * (width + GAP_PX)
        pixels[top : top + height, left : left + width] = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        rows = np.array((path.parents[1] / "labels" / f"{path.stem}.txt").read_text().split(), float).reshape(-1, 9)
        labels.append(from_corners(rows[:, 1:].reshape(-1, 4, 2) * (width, height) + (left, top)))
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "count": 3}
    with rasterio.open(raster, "w", "GTiff", **size, dtype="uint8", crs=CRS, transform=GRID, tiled=True) as file:
        file.write(pixels.transpose(2, 0, 1))
    return Mosaic(raster, np.concatenate(labels), first_held_row * (height + GAP_PX))


def aqe(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "aqe_engine", *map(str, arguments)], check=True, capture_output=True)


def as_rows(mosaic: Mosaic, boxes: np.ndarray, priors: object, outcome: float) -> np.ndarray:
    rows = np.zeros(len(boxes), BOX)
    rows["box"] = boxes
    rows["prior"] = priors
    rows["outcome"] = outcome
    with open_scene(mosaic.raster, report=Silence()) as scene:
        rows["features"] = list(describe(scene, boxes))
    return rows


def search(mosaic: Mosaic, decided: np.ndarray, *options: object) -> np.ndarray:
    review = shutil.copy(mosaic.raster.with_name("empty.gpkg"), mosaic.raster.with_name("review.gpkg"))
    found = mosaic.raster.with_name("found.gpkg")
    statuses = np.where(decided["outcome"] == 1, "accepted", "rejected")
    statuses[:DRAWN] = "added"
    fields = {"class": NAME, "status": statuses, "run": 1}
    shapes = shapely.polygons(transformed(corners(decided["box"]), GRID))
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=CRS).to_file(review, layer="detections", mode="a")
    aqe("find", review, "--class", NAME, "-o", found, "--overwrite", *options)
    layer = geopandas.read_file(found)
    points = transformed(shapely.get_coordinates(layer.geometry).reshape(-1, 5, 2), ~GRID)
    return as_rows(mosaic, from_corners(points), layer["confidence"], np.nan)


def evidence_of(decided: np.ndarray, waiting: np.ndarray) -> Evidence:
    rows = np.concatenate([decided, waiting])
    features = np.stack(rows["features"])
    labels = np.zeros(len(rows), int)
    embeddings = Projection(features).embed(features)
    return Evidence(embeddings, rows["box"][:, SIDES], rows["prior"], labels, labels, rows["outcome"])


def next_page(decided: np.ndarray, waiting: np.ndarray) -> np.ndarray:
    """Return the surest of each kind, of the suggestions that repeat no decided box."""
    overlaps = rotated_iou(waiting["box"][:, None], decided["box"][None])
    waiting = waiting[overlaps.max(1) <= SAME_CLASS_IOU]
    evidence = evidence_of(decided, waiting)
    rows, confidences, *_ = predict(evidence, 0)
    order = np.argsort(-confidences, kind="stable")
    rows = with_variety(evidence, rows[order], confidences[order], rows[:0])
    return waiting[rows[: min(PAGE, DRAWN + DECISIONS - len(decided))] - len(decided)]


def ap50(boxes: np.ndarray, confidences: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return AP by 11 points, as `aqe evaluate` states it, and by all points."""
    overlaps = rotated_iou(boxes[np.argsort(-confidences, kind="stable"), None], labels[None])
    (matches,) = np.nonzero(overlaps.max(1) >= 0.5)
    _, firsts = np.unique(overlaps.argmax(1)[matches], return_index=True)
    ranks = np.sort(matches[firsts]) + 1
    hits = np.arange(1, len(ranks) + 1)
    precisions = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    by_steps = [precisions[hits / len(labels) >= step / 10].max(initial=0) for step in range(11)]
    return 100 * np.mean(by_steps), 100 * precisions.sum() / len(labels)


def area_file(mosaic: Mosaic, top_px: int, bottom_px: int) -> Path:
    path = mosaic.raster.with_name("area.gpkg")
    ground = shapely.transform(shapely.box(0, top_px, FAR_PX, bottom_px), lambda points: transformed(points, GRID))
    geopandas.GeoSeries([ground], crs=CRS).to_file(path)
    return path


def seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def work_through(mosaic: Mosaic, seed: int) -> tuple[np.ndarray, float]:
    """Return the decided boxes, and the seconds until the first page."""
    start = seconds()
    area = area_file(mosaic, 0, mosaic.border_px)
    labels = mosaic.labels[mosaic.labels[:, Y] < mosaic.border_px]
    decided = as_rows(mosaic, np.random.default_rng(seed).choice(labels, DRAWN, replace=False), 0.5, 1)
    waiting = search(mosaic, decided, "--nearby", "--area", area)
    first_page_s = seconds() - start
    page = waiting[:PAGE].copy()  # it is on show before its boxes are described
    while len(page):
        for box in page:
            overlaps = rotated_iou(box["box"][None], labels)
            box["outcome"] = overlaps.max() >= 0.5
            labels = np.delete(labels, overlaps.argmax(), 0) if box["outcome"] else labels
        decided = np.concatenate([decided, page])
        page = next_page(decided, waiting)
        if len(page):
            waiting = search(mosaic, decided, "--nearby", "--area", area)
    return decided, first_page_s


def held_out_scores(mosaic: Mosaic, decided: np.ndarray, waiting: np.ndarray) -> tuple[float, float]:
    is_held = waiting["box"][:, Y] >= mosaic.border_px
    boxes = waiting["box"][is_held]
    labels = mosaic.labels[mosaic.labels[:, Y] >= mosaic.border_px]
    return ap50(boxes, predict(evidence_of(decided, waiting), 0).confidences[is_held], labels)


def main(folder: Path, seeds: list[int]) -> None:
    rows = [
        (
            "seed",
            "first page right",
            "accepted",
            "AP50",
            "all points",
            "first page s",
            "all s",
            "AP50 at first",
        )
    ]
    with tempfile.TemporaryDirectory() as scratch:
        worked, held_out = (sorted((folder / part / "images").iterdir()) for part in ("train", "valid"))
        mosaic = lay_out(worked, held_out, Path(scratch, "mosaic.tif"))
        aqe("new", mosaic.raster, "-o", mosaic.raster.with_name("empty.gpkg"))
        for seed in seeds:
            start = seconds()
            decided, first_page_s = work_through(mosaic, seed)
            scores = held_out_scores(mosaic, decided, search(mosaic, decided))
            all_s = seconds() - start
            held_area = area_file(mosaic, mosaic.border_px, FAR_PX)
            at_first, _ = held_out_scores(mosaic, decided[:DRAWN], search(mosaic, decided[:DRAWN], "--area", held_area))
            outcomes = decided["outcome"][DRAWN:]
            figures = (*scores, first_page_s, all_s, at_first)
            rows.append((seed, int(outcomes[:PAGE].sum()), int(outcomes.sum()), *(f"{each:.1f}" for each in figures)))
    print(table(rows))


if __name__ == "__main__":
    with owning_process():
        main(Path(sys.argv[1]), [int(seed) for seed in sys.argv[2:]] or [0])
