"""Time the whole job, from a cold start to a finished GeoPackage, beside the peers on the same raster.

python benchmarks/speed.py IMAGE_FOLDER YOLO26N_OBB_WEIGHTS [--device cuda --megapixels 2000]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mosaic import write_mosaic

PEERS = {"cpu": ["openvino-float32", "openvino-int8", "sahi"], "cuda": ["ultralytics-cuda"]}


def time_detect(raster: Path, *options: str) -> tuple[float, float, int]:
    """Return the seconds that `aqe detect` takes in all, those before its first tile is done, and its boxes."""
    output = raster.with_suffix(".gpkg")
    command = [sys.executable, "-m", "aqe_engine", "detect", raster, "-o", output, "--overwrite", "--json", *options]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        events = [(time.perf_counter() - started, json.loads(line)) for line in process.stdout]
    seconds, last = time.perf_counter() - started, events[-1][1]
    if process.returncode:
        raise SystemExit(last["message"])
    return seconds, next(at for at, event in events if event["event"] == "progress"), sum(last["counts"].values())


def time_peer(name: str, weights: Path, raster: Path) -> float:
    command = [sys.executable, Path(__file__).with_name("peers.py"), name, weights, raster]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--device", choices=list(PEERS), default="cpu")
    parser.add_argument("--megapixels", type=float, default=150)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        raster = Path(folder) / "mosaic.tif"
        write_mosaic(args.images, raster, args.megapixels)

        def show(name: str, seconds: float, remark: str) -> None:
            rates = f"{1000 * seconds / args.megapixels:7.1f} ms/Mpx {args.megapixels / seconds:7.1f} Mpx/s"
            print(f"{name:30}{seconds:7.2f} s {rates}  {remark}", flush=True)

        runs = [time_detect(raster, "--device", args.device) for _ in range(3)]
        ours, start_up, boxes = sorted(runs)[1]
        show("aqe detect (median of 3)", ours, f"{boxes} boxes; first tile after {start_up:.2f} s")
        other = ["--precision", "float32"] if args.device == "cpu" else ["--model", "fast"]
        seconds, start_up, boxes = time_detect(raster, "--device", args.device, *other)
        show(" ".join(other), seconds, f"{boxes} boxes; first tile after {start_up:.2f} s")
        for name in PEERS[args.device]:
            seconds = time_peer(name, args.weights, raster)
            show(name, seconds, f"{seconds / ours:.2f} times as long")


if __name__ == "__main__":
    main()
