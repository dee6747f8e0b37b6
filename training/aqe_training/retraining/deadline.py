"""The time that a retraining may take, and how much work is planned for it.

The plan follows from the time allowed alone, never from the machine's pace, so the same command always holds out and
compares the same images. A slower machine takes fewer steps before the deadline.
"""

import time
from dataclasses import dataclass, field

_WRITING_S = 25  # kept for exporting and quantising the model
_MIN_TRAINING_SHARE = 0.2  # of the time allowed, however much of it starting and finishing take
_COMPARED_PIXELS_A_SECOND = 400_000
_MIN_COMPARED_PIXELS = 2**24
_DECODED_GB_A_SECOND = 0.006
_MIN_DECODED_GB = 0.1


@dataclass(frozen=True)
class Deadline:
    """Falls `seconds` after it is made."""

    seconds: float
    _started_s: float = field(default_factory=time.monotonic)

    def left_s(self) -> float:
        return self._started_s + self.seconds - time.monotonic()

    @property
    def compared_pixels(self) -> float:
        """How much held-out imagery each of the two models searches."""
        return max(_MIN_COMPARED_PIXELS, _COMPARED_PIXELS_A_SECOND * self.seconds)

    @property
    def remembered_pixels(self) -> float:
        """How much imagery is searched for examples to remember."""
        return 2 * self.compared_pixels

    @property
    def decoded_gb(self) -> float:
        """How much imagery is decoded for training."""
        return max(_MIN_DECODED_GB, _DECODED_GB_A_SECOND * self.seconds)


@dataclass(frozen=True)
class Budget:
    """Shares the time to a deadline between `branches`. The parent would take `searching_s` to search the rest."""

    deadline: Deadline
    branches: int
    searching_s: float

    @property
    def finishing_s(self) -> float:
        """The time to keep for writing the model and for its searches, which are slower than its parent's."""
        return _WRITING_S + 1.5 * self.searching_s

    def training_s(self, done: int) -> float:
        """Return the time for the next branch, after so many are `done`."""
        spare_s = self.deadline.left_s() - self.finishing_s
        least_s = _MIN_TRAINING_SHARE * self.deadline.seconds / self.branches
        return max(spare_s / (self.branches - done), least_s)
