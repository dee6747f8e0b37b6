"""Time counting 500,000 boxes of 15 classes in 5,000 zones of 32 corners, which are in another CRS and overlap.

    python benchmarks/counting.py

It prints CPU time beside the time taken, since other programs do not lengthen that.
"""

import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import rasterio
import shapely

import aqe_engine
from aqe_engine.models.catalogue import find_model

BOXES = 500_000
ZONES = 5_000
SIDE_M = 10_000
UTM = "EPSG:32631"
CORNER = (590_000, 5_740_000)
FOLDER = Path(__file__).parents[1] / "build/counting"
AQE = (sys.executable, "-m", "aqe_engine")


def build(review: Path, zones: Path) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    grid = rasterio.Affine(0.5, 0, CORNER[0], 0, -0.5, CORNER[1] + SIDE_M)
    side = 2 * SIDE_M
    with rasterio.open(
        FOLDER / "scene.tif", "w", "GTiff", side, side, 1, UTM, grid, "uint8", tiled=True, sparse_ok=True
    ) as file:
        file.write(np.full((1, 512, 512), 99, np.uint8), window=((0, 512), (0, 512)))
    subprocess.run([*AQE, "new", FOLDER / "scene.tif", "-o", review], check=True)
    with closing(sqlite3.connect(review)) as database, database:
        database.execute("DELETE FROM unsearched")

    random = np.random.default_rng(0)
    x, y = (random.random((BOXES, 2)) * SIDE_M + CORNER).T
    names = random.choice(find_model("fast").card.names, BOXES)
    fields = {"class": names, "status": "unreviewed", "score": 0.5, "confidence": random.random(BOXES), "run": 1}
    boxes = geopandas.GeoDataFrame(fields, geometry=shapely.box(x - 2, y - 1, x + 2, y + 1), crs=UTM)
    pyogrio.write_dataframe(boxes, review, "detections", append=True)
    discs = shapely.buffer(shapely.points(random.random((ZONES, 2)) * SIDE_M + CORNER), 80, quad_segs=8)
    geopandas.GeoDataFrame(geometry=discs, crs=UTM).to_crs(4326).to_file(zones)


def main() -> None:
    review = FOLDER / "review.gpkg"
    zones = FOLDER / "zones.gpkg"
    if not zones.exists():
        build(review, zones)
    started = time.perf_counter()
    cpu_started = time.process_time()
    table = aqe_engine.count(review, zones)
    seconds = time.perf_counter() - started
    print(f"aqe_engine.count    {seconds:5.1f} s, {time.process_time() - cpu_started:5.1f} s of CPU, {len(table)} rows")
    for suffix in (".csv", ".gpkg"):
        command = [*AQE, "count", review, "--zones", zones, "--overwrite", "-o", FOLDER / f"counts{suffix}"]
        started = time.perf_counter()
        cpu_started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, capture_output=True)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_started
        print(f"aqe count to {suffix:6} {time.perf_counter() - started:5.1f} s, {cpu_seconds:5.1f} s of CPU")


if __name__ == "__main__":
    main()
