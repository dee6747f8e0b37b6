"""What a job hands its detections to."""

from typing import Protocol

import shapely

from aqe_engine.geometry.boxes import Array
from aqe_engine.imagery.scene import Scene


class Sink(Protocol):
    """Gets `begin`, any number of `add`, then `end` or `abandon`, for each scene; and `close` at last.

    A subclass needs only the steps that it has work for.
    """

    def begin(self, scene: Scene) -> None:
        """Start a scene, or raise `RasterError` if this output cannot hold it."""

    def add(self, detections: Array, grid: Scene) -> None:
        """Take final detections, on `grid`: the scene at the resolution at which they were found."""

    def end(self, unsearched: dict[str, shapely.Geometry]) -> None:
        """Finish the scene, given the ground that was not searched, by reason."""
        return

    def abandon(self) -> None:
        """Forget all of a scene that failed halfway."""
        return

    def close(self) -> None:
        """Complete the output."""
        return
