"""Misregistration: how far the same ground lies apart in two dates' imagery, place by place."""

from typing import NamedTuple

import cv2
import numpy as np
import shapely

from aqe_engine.analysis.survey import Survey
from aqe_engine.geometry.boxes import CENTRE, Array, H, W
from aqe_engine.reporting import Reporter

_PATCH_PX = 256
_REDUCTION = 2  # so that a patch holds roads and buildings, and not only cars
_MOST_PATCHES = 256
_LEAST_PEAK = 8.0  # in standard deviations of the correlation; unrelated patches reach about 5
_LEAST_IMAGERY = 0.05
_NEIGHBOURS = 5
_VOTERS = 2000
_STEPS_A_WIDTH = 4
_FAR_WIDTHS = 8
_NEAR_WIDTHS = 0.5  # too near to take a car for its neighbour
_LEAST_VOTES = 8


class Registration(NamedTuple):
    """The `shifts` that take the earlier date's ground to the later one's, as measured at some `places`."""

    places: Array
    shifts: Array
    cell: float

    def at(self, points: Array) -> Array:
        """Return the median of the nearest shifts, so that one patch that is misled does no harm."""
        if not len(self.places):
            return np.zeros_like(points)
        cells, cell_of = _cells(points, self.cell)
        nearest = [np.argsort(np.hypot(*(self.places - cell).T))[:_NEIGHBOURS] for cell in cells]
        return np.median(self.shifts[np.array(nearest, int)], axis=1)[cell_of] if nearest else points


def register(before: Survey, after: Survey, old: Array, new: Array, report: Reporter) -> Registration:
    """Measure the shift in the imagery round the boxes. Rows of cars repeat, so boxes are only a second resort."""
    pixel = max(before.pixel, after.pixel)
    cell = pixel * _REDUCTION * _PATCH_PX / 2
    points = np.concatenate([old[:, CENTRE], new[:, CENTRE]])
    cells, _ = _cells(points[shapely.contains_xy(before.footprint & after.footprint, *points.T)], cell)
    cells = np.random.default_rng(0).permutation(cells)[:_MOST_PATCHES]
    shifts = np.zeros_like(cells)
    for index, centre in enumerate(cells):
        patches = (survey.picture(centre, _PATCH_PX, _PATCH_PX, pixel * _REDUCTION) for survey in (before, after))
        shifts[index] = _phase_shift(*patches) * (1, -1) * pixel * _REDUCTION
        report.progress("Aligning the dates", index + 1, len(cells))
    is_measured = ~np.isnan(shifts[:, 0])
    if not is_measured.any():
        shifts = _commonest_offset(old, new, _FAR_WIDTHS)
        return Registration(np.zeros_like(shifts), shifts, cell)
    of_ground = Registration(cells[is_measured], shifts[is_measured], cell)
    # Objects stand above the ground, so they lean a little further when seen from another side.
    lean = _commonest_offset(old + np.pad(of_ground.at(old[:, CENTRE]), ((0, 0), (0, 3))), new, _NEAR_WIDTHS)
    return of_ground._replace(shifts=of_ground.shifts + lean.sum(0))


def _commonest_offset(old: Array, new: Array, widths: float) -> Array:
    """Return (1, 2): the offset, within so many box widths, at which most boxes have their like; or else (0, 2)."""
    if min(len(old), len(new)) < _LEAST_VOTES:
        return np.zeros((0, 2))
    voters = np.random.default_rng(0).permutation(old)[:_VOTERS]
    step = np.median(voters[:, H]) / _STEPS_A_WIDTH
    reach = widths * _STEPS_A_WIDTH * step
    tree = shapely.STRtree(shapely.points(new[:, CENTRE]))
    voter, other = tree.query(shapely.box(*(voters[:, CENTRE] - reach).T, *(voters[:, CENTRE] + reach).T))
    is_alike = np.isclose(voters[voter, W], new[other, W], rtol=0.2)
    offsets = (new[other, CENTRE] - voters[voter, CENTRE])[is_alike]
    edges = np.linspace(-reach, reach, round(2 * reach / step) + 1)
    votes = cv2.boxFilter(np.histogram2d(offsets[:, 0], offsets[:, 1], [edges, edges])[0], -1, (3, 3), normalize=False)
    if votes.max() < max(_LEAST_VOTES, len(voters) / 4):
        return np.zeros((0, 2))
    # Where rows repeat, several offsets fit about as well, and the smallest is the likeliest.
    peaks = edges[np.argwhere(votes >= 0.95 * votes.max())] + step / 2
    peak = peaks[np.hypot(*peaks.T).argmin()]
    return np.median(offsets[np.abs(offsets - peak).max(1) <= 2 * step], axis=0, keepdims=True)


def _cells(points: Array, side: float) -> tuple[Array, Array]:
    """Return the centres of the squares that hold points, and the index of each point's."""
    squares = np.floor(points / side)
    _, first, square_of = np.unique(squares @ (1, 2**26), return_index=True, return_inverse=True)
    return (squares[first] + 0.5) * side, square_of


def _phase_shift(first: Array, second: Array) -> Array:
    """Return how far the second picture's content lies right of and below the first's, or NaN if they are unlike."""
    is_shared = cv2.erode((first.any(2) & second.any(2)).view(np.uint8), np.ones((9, 9), np.uint8))
    if is_shared.mean() < _LEAST_IMAGERY:
        return np.full(2, np.nan)
    # The edge of the imagery, like that of the patch, would be the strongest line in both.
    window = cv2.createHanningWindow(first.shape[:2], cv2.CV_32F) ** 0.5 * cv2.blur(is_shared.astype("f4"), (5, 5))
    first_spectrum, second_spectrum = (np.fft.rfft2(_detail(each) * window) for each in (first, second))
    cross = second_spectrum * first_spectrum.conj()
    correlation = np.fft.fftshift(np.fft.irfft2(cross / (np.abs(cross) + 1e-6)))
    correlation = cv2.GaussianBlur(correlation, (0, 0), 0.8)
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    shift = np.array([column, row]) - _PATCH_PX // 2
    if correlation.max() <= _LEAST_PEAK * correlation.std() or np.abs(shift).max() > _PATCH_PX // 3:
        return np.full(2, np.nan)
    peak = correlation[row - 1 : row + 2, column - 1 : column + 2]
    return shift + np.array([_vertex(*peak[1]), _vertex(*peak[:, 1])])


def _detail(picture: Array) -> Array:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return grey - cv2.blur(grey, (5, 5))


def _vertex(left: float, middle: float, right: float) -> float:
    """Return where the parabola through three neighbours peaks, counted from the middle one."""
    return (right - left) / (2 * (2 * middle - left - right) + 1e-12)
