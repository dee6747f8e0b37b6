"""Sharing a time limit between training and all that surrounds it, at the pace that the machine has now."""

import random
import statistics
import timeit
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from aqe_engine.network.detector import Detector
from aqe_engine.reporting import Reporter
from aqe_training.retraining.time_limit import TimeLimit
from aqe_training.sample import Sample

_PROBE_PX, _PROBES = 512, 9
_MIN_TRAINING_SHARE = 0.2  # of the limit, however much of it starting and finishing take
# On two idle cores, with one branch on `fast`:
_USUAL_PROBE_S, _WRITING_S = 0.055, 12
_JUDGED_PIXELS_A_SECOND, _MIN_JUDGED_PIXELS = 400_000, 2**24  # the comparison then takes about a tenth of the limit
_DECODED_GB_A_SECOND, _MIN_DECODED_GB = 0.006, 0.1  # and decoding a twentieth


@dataclass
class Budget:
    """`slowness` is 1 for two idle cores or better. `searching_s` is what judging the parent took."""

    limit: TimeLimit
    slowness: float
    searching_s: float = 0

    @property
    def worth_s(self) -> float:
        """The time in which two idle cores would do as much as the limit allows here."""
        return self.limit.seconds / self.slowness

    @property
    def decoded_gb(self) -> float:
        return max(_MIN_DECODED_GB, _DECODED_GB_A_SECOND * self.worth_s)

    @property
    def finishing_s(self) -> float:
        """The time to keep for writing the model and judging it."""
        return _WRITING_S * self.slowness + 2 * self.searching_s

    def training_s(self, waiting: int, branches: int) -> float:
        """Return the time for the next of the branches, of which so many are still `waiting`."""
        spare_s = self.limit.left_s() - self.finishing_s
        return max(spare_s / waiting, _MIN_TRAINING_SHARE * self.limit.seconds / branches)

    def judged(self, held_out: Sequence[Sample], report: Reporter) -> list[Sample]:
        """Return as many held-out samples, taken at random, as there is time to search twice."""
        pixels = max(_MIN_JUDGED_PIXELS, _JUDGED_PIXELS_A_SECOND * self.worth_s)
        chosen: list[Sample] = []
        for sample in random.Random(0).sample(held_out, len(held_out)):  # nosec B311
            if pixels <= 0:
                report.note(f"There is time to compare the models on {len(chosen)} of {len(held_out)} held-out images.")
                break
            chosen.append(sample)
            pixels -= sample.footprint().area
        return chosen


@torch.no_grad()
def slowness(network: Detector) -> float:
    """Time a network on one thread, as most of writing a model runs on one."""
    probe, threads = torch.zeros(1, _PROBE_PX, _PROBE_PX, 3), torch.get_num_threads()
    torch.set_num_threads(1)
    pass_s = statistics.median(timeit.repeat(lambda: network(probe), number=1, repeat=_PROBES))
    torch.set_num_threads(threads)
    return max(1, pass_s / _USUAL_PROBE_S)
