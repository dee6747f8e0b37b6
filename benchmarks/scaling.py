"""Time and peak memory of `aqe detect` as the raster grows.

    python benchmarks/scaling.py IMAGES [--megapixels 100 1000] [--striped] [--scratch FOLDER]

IMAGES is a folder of overhead imagery to make the mosaics of. One of 1,000 megapixels takes 2 GB of disk.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from cost import cost_of_detecting
from mosaic import write_mosaic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--megapixels", type=float, nargs="+", default=[100, 1000])
    parser.add_argument("--striped", action="store_true", help="also time the same pixels stored in stripes")
    parser.add_argument("--scratch", type=Path, help="where to make the mosaics")
    arguments = parser.parse_args()

    print("| Storage | Megapixels | Boxes | Seconds | CPU seconds | ms a megapixel | Peak memory, MB |")
    print("|---" * 7 + "|")
    for storage in ("tiled", "striped") if arguments.striped else ("tiled",):
        for megapixels in arguments.megapixels:
            with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
                raster = Path(folder) / "mosaic.tif"
                # In a process of its own, because a child's peak memory starts from its parent's.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write_mosaic, arguments.images, raster, megapixels, tiled=storage == "tiled").result()
                cost = cost_of_detecting(raster, "--device", "cpu")
            print(
                f"| {storage} | {megapixels:g} | {cost.boxes} | {cost.seconds:.1f} | {cost.cpu_seconds:.1f} "
                f"| {1000 * cost.seconds / megapixels:.0f} | {cost.peak_mb:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
