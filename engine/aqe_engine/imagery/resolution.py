"""The ground resolution at which to read a raster for a model."""

import math

from aqe_engine.errors import RasterError
from aqe_engine.reporting import Reporter

MAX_ENLARGEMENT = 1.5
"""Beyond this, blur starts to look like objects: at 3, trees become roundabouts."""

_MAX_ASKED_ENLARGEMENT = 16
_COARSE = 2.5
_FAR_TOO_COARSE = 6.0  # times the model's coarsest resolution
_CLOSE_ENOUGH = 0.02


def choose_gsd(
    name: str, native_m: float, suits_m: tuple[float, float] | None, asked_m: float | None, report: Reporter
) -> float:
    """Return the side of the square ground pixel to read, given the raster's own and the model's range."""
    gsd_m = asked_m or native_m
    if native_m > _MAX_ASKED_ENLARGEMENT * gsd_m:
        raise RasterError(
            f"{name} has pixels of {native_m:.3g} m, and reading it at {gsd_m:.3g} m would enlarge it more than "
            f"{_MAX_ASKED_ENLARGEMENT} times. Give a --gsd of {native_m / _MAX_ASKED_ENLARGEMENT:.3g} or more."
        )
    if suits_m and not asked_m and native_m > _FAR_TOO_COARSE * suits_m[1]:
        raise RasterError(
            f"{name} is far too coarse: its pixels are {native_m:.3g} m on the ground, and the model reads "
            f"at {suits_m[0]:.3g} to {suits_m[1]:.3g} m. Use finer imagery, or insist with --gsd {native_m:.3g}."
        )
    return _said(name, native_m, gsd_m, report) if asked_m else suited_gsd(name, native_m, suits_m, report)


def suited_gsd(name: str, native_m: float, suits_m: tuple[float, float] | None, report: Reporter) -> float:
    """Return the side of the ground pixel that brings imagery nearest to a model's range."""
    finest, coarsest = suits_m or (native_m, native_m)
    if native_m > _COARSE * coarsest:
        report.warning(f"{name} has pixels of {native_m:.3g} m, so small objects will be missed.")
    if native_m < finest / 2:
        # A drone's pixels stay crisp when reduced, and at the range's fine end its parasols pass for tanks.
        return _said(name, native_m, math.sqrt(finest * coarsest), report)
    return _said(name, native_m, max(min(native_m, coarsest), finest, native_m / MAX_ENLARGEMENT), report)


def _said(name: str, native_m: float, gsd_m: float, report: Reporter) -> float:
    if is_same_gsd(gsd_m, native_m):
        report.note(f"{name}: reading at its own {native_m:.3g} m a pixel.")
        return native_m
    change = "reduced" if gsd_m > native_m else "enlarged"
    report.note(f"{name}: reading at {gsd_m:.3g} m a pixel, {change} from {native_m:.3g} m.")
    return gsd_m


def is_same_gsd(a_m: float, b_m: float) -> bool:
    """Tell whether two resolutions are too close for resampling to be worth its blur."""
    return abs(a_m / b_m - 1) < _CLOSE_ENOUGH
