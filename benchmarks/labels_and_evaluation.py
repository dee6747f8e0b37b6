"""Time reading labels, scoring and exporting, on small and large generated inputs.

usage: python benchmarks/labels_and_evaluation.py [--boxes 1000 500000]

Times are the process's CPU seconds, so they bear comparison on a busy machine. Detection is not timed here.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine

from aqe_engine.geometry.boxes import DETECTION, Array, corners
from aqe_engine.jobs.new import write_empty_review
from aqe_engine.models.catalogue import find_model
from aqe_engine.options import Options
from aqe_engine.reporting import Silence
from aqe_training.evaluation import score
from aqe_training.export import export_review
from aqe_training.labels import read_labels
from aqe_training.labels.annotation import Shape
from aqe_training.labels.formats import dota

_SPACING_PX, _BOXES_AN_IMAGE = 24, 100
_CHECKED_PX = 4000
_CRS, _TRANSFORM = "EPSG:32631", Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000)


def cars(count: int) -> Array:
    """Return boxes on a square grid, at random angles."""
    row, column = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    turns = np.random.default_rng(0).uniform(0, np.pi, count)
    return np.column_stack(
        [(column + 0.5) * _SPACING_PX, (row + 0.5) * _SPACING_PX, np.full((count, 2), (16, 7)), turns]
    )


def write_dota(folder: Path, count: int) -> None:
    folder.mkdir()
    picture = cv2.imencode(".png", np.zeros((256, 256), np.uint8))[1].tobytes()
    text = dota.write([Shape("ship", points) for points in corners(cars(_BOXES_AN_IMAGE)).reshape(-1, 8).tolist()])
    for number in range(count // _BOXES_AN_IMAGE):
        (folder / f"{number}.png").write_bytes(picture)
        (folder / f"{number}.txt").write_text(text)


def write_review(path: Path, count: int) -> None:
    """Write a review whose top-left corner, up to 4000 pixels a side, is fully reviewed."""
    boxes, raster = cars(count), path.with_suffix(".tif")
    side = math.ceil(boxes[:, :2].max()) + _SPACING_PX
    corner = min(side, _CHECKED_PX)
    with rasterio.open(
        raster, "w", "GTiff", side, side, 3, _CRS, _TRANSFORM, "uint8", tiled=True, sparse_ok=True
    ) as file:
        file.write(np.random.default_rng(0).integers(100, 140, (3, corner, corner), "u1"), window=((0, corner),) * 2)
    write_empty_review([raster], path, Options(gsd=0.3), Silence(), overwrite=False)

    def append(layer: str, shapes: Array, **fields: Array) -> None:
        wkb = shapely.to_wkb(shapely.transform(shapes, lambda xy: np.column_stack(_TRANSFORM @ tuple(xy.T))))
        fields["run"] = np.ones(len(shapes), "i4")
        arguments = {"layer": layer, "crs": _CRS, "geometry_type": "Polygon", "append": True}
        pyogrio.raw.write(path, wkb, list(fields.values()), list(fields), **arguments)

    statuses = np.where(boxes[:, :2].max(1) < corner, "accepted", "unreviewed").astype(object)
    append("detections", shapely.polygons(corners(boxes)), status=statuses, **{"class": np.full(count, "ship", object)})
    append("checked_areas", np.array([shapely.box(0, 0, corner, corner)]))


def guesses(boxes: Array, label: int) -> Array:
    """Return three jittered detections for each box, as a low score floor gives."""
    random, found = np.random.default_rng(0), np.zeros(3 * len(boxes), DETECTION)
    found["box"] = boxes.repeat(3, 0) + random.normal(0, (2, 2, 1, 0.5, 0.1), (len(found), 5))
    found["label"], found["score"], found["sigma_rad"] = label, random.random(len(found)), 0.1
    return found


def timed(title: str, work: Callable[[], Any]) -> Any:
    started = time.process_time()
    result = work()
    print(f"  {title:28}{time.process_time() - started:7.2f} s", flush=True)
    return result


def measure(folder: Path, count: int) -> None:
    print(f"{count:,} boxes")
    review, quiet, card = folder / "review.gpkg", Silence(), find_model(None).card
    write_dota(folder / "dota", count)
    write_review(review, count)
    samples = timed("read a DOTA folder", lambda: read_labels(folder / "dota", quiet)).train
    found = [guesses(samples[0].boxes, card.names.index("ship"))] * len(samples)
    timed("score 3 detections a box", lambda: score(samples, found, card).scores())
    timed("read a review", lambda: read_labels(review, quiet))
    timed("export GeoJSON", lambda: export_review(review, folder / "a.geojson", None, quiet, overwrite=False))
    timed("export chips", lambda: export_review(review, folder / "chips", "yolo-obb", quiet, overwrite=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--boxes", type=int, nargs="+", default=[1000, 500_000])
    for boxes in parser.parse_args().boxes:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), boxes)
