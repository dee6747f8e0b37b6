"""The time that a command may take."""

import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class TimeLimit:
    """Counts from when it is made."""

    seconds: float
    _started_s: float = field(default_factory=time.monotonic)

    def left_s(self) -> float:
        return self._started_s + self.seconds - time.monotonic()
