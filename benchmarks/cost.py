"""What one `aqe detect` costs, from starting Python to the finished GeoPackage. It needs a POSIX system."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    first_tile_seconds: float
    cpu_seconds: float
    peak_mb: float
    boxes: int


def cost_of_detecting(raster: Path, *options: str, runs: int = 1) -> Cost:
    """Return the cost of the run with the median time."""
    return sorted(_run(raster, options) for _ in range(runs))[runs // 2]


def _run(raster: Path, options: tuple[str, ...]) -> Cost:
    output = raster.with_suffix(".gpkg")
    command = [sys.executable, "-m", "aqe_engine", "detect", raster, "-o", output, "--overwrite", "--json", *options]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        events = [(time.perf_counter() - started, json.loads(line)) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    seconds, last = time.perf_counter() - started, events[-1][1]
    if status:
        raise SystemExit(f"The job failed: {last}")
    first_tile = next(at for at, event in events if event["event"] == "progress")
    peak_mb = usage.ru_maxrss * _MAXRSS_BYTES / 1e6
    return Cost(seconds, first_tile, usage.ru_utime + usage.ru_stime, peak_mb, sum(last["counts"].values()))
