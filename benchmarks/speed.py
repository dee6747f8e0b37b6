"""Time the whole job, from a cold start to a finished GeoPackage, beside the peers on the same raster.

python benchmarks/speed.py IMAGE_FOLDER YOLO26N_OBB_WEIGHTS [--device cuda --megapixels 2000]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from cost import cost_of_detecting
from mosaic import write_mosaic

PEERS = {"cpu": ["openvino-float32", "openvino-int8", "sahi"], "cuda": ["ultralytics-cuda"]}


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

        def time_ours(*options: str, runs: int) -> float:
            cost = cost_of_detecting(raster, "--device", args.device, *options, runs=runs)
            remark = f"median of {runs}; {cost.boxes} boxes; first tile after {cost.first_tile_seconds:.2f} s"
            show(" ".join(options) or "aqe detect", cost.seconds, remark)
            return cost.seconds

        ours = time_ours(runs=3)
        time_ours(*(("--precision", "float32") if args.device == "cpu" else ("--model", "fast")), runs=1)
        for name in PEERS[args.device]:
            seconds = time_peer(name, args.weights, raster)
            show(name, seconds, f"{seconds / ours:.2f} times as long")


if __name__ == "__main__":
    main()
