"""Failures that the user can mend."""


class AqeError(Exception):
    """A failure whose message names the cause and the remedy, and is shown without a traceback."""


class RasterError(AqeError):
    """One raster cannot be searched; others in the same job still can."""
