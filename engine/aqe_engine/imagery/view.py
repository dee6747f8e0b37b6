"""The choices that turn a raster into the picture that a model sees."""

from typing import Annotated

import msgspec

Stretch = tuple[tuple[float, float], ...]


class View(msgspec.Struct, frozen=True):
    """Recorded with every run, so that corrections train on exactly the pixels that were searched."""

    bands: tuple[int, ...]
    stretch: Stretch | None = None
    gsd_m: float | None = None
    crs: str | None = None
    masked: bool = True
    """Whether to believe the file's alpha band; not where it is really near infrared."""
    gamma: float = 1.0
    """The power to which stretched values, from 0 to 1, are raised; under 1 it lightens the dark ones."""
    picture_m: float | None = None
    """The side of the file's own pixels, where it has no CRS and the user has stated that."""
    checksum: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9+/]{832}$")] | None = None
    """Of the file, by which another under its name is told from it."""
