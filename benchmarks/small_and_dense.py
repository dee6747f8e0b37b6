"""Time the smallest jobs from a cold start, and crowded ground against empty.

python benchmarks/small_and_dense.py EMPTY_RASTER CROWDED_RASTER...
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import rasterio
from cost import cost_of_detecting

SAMPLE = Path(__file__).parents[1] / "resources" / "sample" / "rotterdam.tif"
SIDE_PX = 6000


def median_seconds(*arguments: object) -> float:
    times = []
    for _ in range(7):
        started = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def write_repeated(source: str, path: Path) -> None:
    with rasterio.open(source) as file:
        pixels, place = file.read([1, 2, 3]), {"crs": file.crs, "transform": file.transform}
    pixels = np.pad(pixels, [(0, 0), *((0, SIDE_PX - side) for side in pixels.shape[1:])], "wrap")
    with rasterio.open(path, "w", "GTiff", SIDE_PX, SIDE_PX, 3, dtype=pixels.dtype, tiled=True, **place) as file:
        file.write(pixels)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        detect = ("-m", "aqe_engine", "detect", SAMPLE, "--overwrite", "-o")
        for name, arguments in {
            "aqe --help": ("-m", "aqe_engine", "--help"),
            "the sample to GeoPackage": (*detect, Path(folder) / "boxes.gpkg"),
            "the sample to GeoJSON": (*detect, Path(folder) / "boxes.geojson"),
            "the sample from Python": ("-c", f"import aqe_engine; aqe_engine.detect({str(SAMPLE)!r})"),
        }.items():
            print(f"{name:36}{median_seconds(*arguments):6.2f} s")
        for source in sys.argv[1:]:
            write_repeated(source, raster := Path(folder) / "repeated.tif")
            cost = cost_of_detecting(raster, runs=5)
            print(f"{Path(source).name:36}{cost.seconds:6.2f} s, {cost.boxes} boxes")


if __name__ == "__main__":
    main()
