"""Time NMS-AQ as the candidates grow, beside mmcv's `nms_rotated` where that is installed.

python benchmarks/suppression.py
"""

import importlib.util
import math
import time

import numpy as np

from aqe_engine.geometry.boxes import DETECTION, Array
from aqe_engine.geometry.nms import MAX_IOU, leaders, rank

CANDIDATES_A_CAR = 5
MOST_FOR_MMCV = 10_000  # its time grows with the square, to many minutes for 100,000


def car_park(count: int) -> Array:
    """Return candidates for cars parked side by side at a slant, a few for each."""
    random, side = np.random.default_rng(0), math.ceil(math.sqrt(count / CANDIDATES_A_CAR))
    row, column = np.divmod(np.arange(count) // CANDIDATES_A_CAR, side)
    detections = np.zeros(count, DETECTION)
    detections["box"] = random.normal((0, 0, 16, 7, 1.1), (0.5, 0.5, 0.5, 0.3, 0.04), (count, 5))
    detections["box"][:, :2] += np.column_stack([10 * column, 22 * row])
    detections["score"], detections["sigma_rad"] = random.uniform(0.3, 0.9, count), random.uniform(0.02, 0.2, count)
    return detections


def main() -> None:
    for count in (10_000, 100_000, 1_000_000):
        found = car_park(count)
        started = time.perf_counter()
        kept = len(np.unique(leaders(found["box"], rank(found, 0.1), found["label"], MAX_IOU)))
        seconds = time.perf_counter() - started
        print(f"{count:>9,} candidates: NMS-AQ {seconds:7.3f} s, {1e6 * seconds / count:.1f} µs each, {kept} kept")
        if count <= MOST_FOR_MMCV and importlib.util.find_spec("mmcv"):
            import torch
            from mmcv.ops import nms_rotated

            boxes, ranks = torch.tensor(found["box"].astype("f4")), torch.tensor(rank(found, 0.1))
            started = time.perf_counter()
            kept = len(nms_rotated(boxes, ranks, MAX_IOU)[1])
            theirs = time.perf_counter() - started
            print(f"{'':21} mmcv   {theirs:7.3f} s, {theirs / seconds:.0f} times as long, {kept} kept")


if __name__ == "__main__":
    main()
