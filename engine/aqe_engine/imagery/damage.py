"""Turning a failed read into a message that says where the raster is broken."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.windows import Window, subdivide

from aqe_engine.errors import RasterError
from aqe_engine.imagery.files import exact_reading, gdal_cause
from aqe_engine.imagery.source import Source

_PROBE_PX = 256


@contextmanager
def naming_the_damage(source: Source, window: Window) -> Iterator[None]:
    """Read within this block. It raises `RasterError` if that fails within a window of the source's dataset."""
    try:
        with exact_reading():
            yield
    except RasterioIOError as error:
        with exact_reading(), closing(source.reopened()) as fresh:  # a VRT reports a missing part only once
            broken = next((part for part in subdivide(window, _PROBE_PX, _PROBE_PX) if _fails(fresh, part)), window)
        centre = np.array([[broken.col_off + broken.width / 2, broken.row_off + broken.height / 2]])
        column, row = source.to_file_pixels(centre)[0]
        cause = gdal_cause(error.__cause__ or error, source.path)
        raise RasterError(
            f"{source.path} is damaged or incomplete near column {column:.0f}, row {row:.0f} ({cause}). "
            "Fetch it again, with any files that it refers to."
        ) from None


def _fails(source: Source, window: Window) -> bool:
    try:
        source.dataset.read(window=window, indexes=1)
    except RasterioIOError:
        return True
    return False
