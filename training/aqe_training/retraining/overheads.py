"""Fitting what surrounds the training, which is judging two models and writing one, into the time limit."""

import random
import timeit
from collections.abc import Sequence

import torch

from aqe_engine.network.detector import Detector
from aqe_engine.reporting import Reporter
from aqe_training.retraining.time_limit import TimeLimit
from aqe_training.sample import Sample

_JUDGED_PIXELS_A_SECOND = 400_000  # of the limit; two cores then spend about a tenth of it on the comparison
_MIN_JUDGED_PIXELS = 2**24
_PROBE_PX, _PROBES = 512, 6
_WRITING_PROBES = 400  # writing a model takes about as long as so many passes over the probe


def affordable(held_out: Sequence[Sample], limit: TimeLimit, report: Reporter) -> list[Sample]:
    """Return as many held-out samples, taken at random, as there is time to search twice."""
    pixels = max(_MIN_JUDGED_PIXELS, _JUDGED_PIXELS_A_SECOND * limit.seconds)
    chosen: list[Sample] = []
    for sample in random.Random(0).sample(held_out, len(held_out)):  # nosec B311
        if pixels <= 0:
            report.note(f"There is time to compare the models on {len(chosen)} of {len(held_out)} held-out images.")
            break
        chosen.append(sample)
        pixels -= sample.footprint().area
    return chosen


@torch.no_grad()
def finishing_s(child: Detector, searching_s: float) -> float:
    """Return the time to keep for writing `child` and for judging it, which took its parent `searching_s`."""
    probe = torch.zeros(1, _PROBE_PX, _PROBE_PX, 3)
    # The quickest pass: the first also sets the kernels up, and a moment's load says little of the run's end.
    pass_s = min(timeit.repeat(lambda: child(probe), number=1, repeat=_PROBES))
    return _WRITING_PROBES * pass_s + 2 * searching_s
